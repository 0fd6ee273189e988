"""One module for each kind of result, whose `blocks(result, folder)` says what to show of it."""
