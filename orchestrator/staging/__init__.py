"""The user's files, read on the driver and packed into bundles for the nodes."""
