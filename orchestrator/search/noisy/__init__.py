"""The search for a test whose verdict on one subset varies. See docs/flaky.md."""
