"""What each command does, from its typed request to its result."""
