"""The search for a test whose verdicts are only evidence. docs/flaky.md has the method."""
