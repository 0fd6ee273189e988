"""A range of commits, which ksect packs on the driver and checks out on a node."""
