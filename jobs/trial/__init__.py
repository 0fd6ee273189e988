"""One trial on a node: prepare, build, test and judge. It starts in runner.py."""
