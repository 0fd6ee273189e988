"""The source with a subset of the patches, made on a node from shipped bundles."""
