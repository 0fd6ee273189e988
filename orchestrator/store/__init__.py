"""The run folder. docs/run-folder.md gives its format, which every later release must open."""
