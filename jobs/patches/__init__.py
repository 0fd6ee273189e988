"""The kinds of patch list. `base` says what a kind can do, and `registry` names them."""
