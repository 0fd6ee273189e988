"""Running one of a trial's commands: its environment, its port and its processes."""
