"""A package, so that its standing cluster ends with its tests."""
