"""One module for each kind of patch list."""
