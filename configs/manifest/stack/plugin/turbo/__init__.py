"""Replacements for functions of minitron. `merge_patch_info.json` says which goes where."""
