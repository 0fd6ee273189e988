"""The search: outcomes in; next subsets and the answer out. No I/O and no clock."""
