"""Diff files, in a folder or a quilt series, which ksect applies."""
