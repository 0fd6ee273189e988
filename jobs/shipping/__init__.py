"""Files on their way between the driver and a node."""
