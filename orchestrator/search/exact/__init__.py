"""The search for a test that gives the same verdict every time. See docs/search.md."""
