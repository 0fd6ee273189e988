"""One module for each result but a check's. Its `blocks(result, folder)` says what to show."""
