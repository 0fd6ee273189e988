"""Files on their way from the driver to a node, named by content."""
