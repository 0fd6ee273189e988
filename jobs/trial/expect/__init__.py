"""The `expect` section: whether a test's log and outputs are as they should be."""
