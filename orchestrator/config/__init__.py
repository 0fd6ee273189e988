"""YAML, overrides and matrices, read into typed jobs."""
