"""A worker on its node: its folders, its current trial and what it sends home."""
