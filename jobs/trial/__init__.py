"""One trial: workspace, build, test, verdict."""
