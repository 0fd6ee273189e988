"""`ksect compare checkpoints`, and the readers of checkpoints that `ksect inspect` shares."""
