"""A subset of any size in a fixed number of columns."""

from ksect.jobs.subsets import Subset, prefix


def subset_bar(subset: Subset, window: range, columns: int) -> str:
    """For each column of the window: `#` if it has all its patches, `+` if some, else `.`."""
    size = len(window)
    bits = format(subset >> window.start & prefix(size), f"0{size}b")[::-1]
    slices = (
        bits[(start := column * size // columns) : max(start + 1, (column + 1) * size // columns)]
        for column in range(columns)
    )
    return "".join("." if "1" not in part else "+" if "0" in part else "#" for part in slices)
