"""A job from its typed config to its result."""
