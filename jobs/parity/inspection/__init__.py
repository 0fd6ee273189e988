"""`ksect inspect`: what a checkpoint holds, from its headers alone."""
