"""One trial: build, test, verdict. It starts in bench.py."""
