"""A binary search over the prefixes of flags.txt, with both ends checked. Prints the culprit."""

import subprocess
from pathlib import Path

flags = Path("flags.txt").read_text().splitlines(keepends=True)


def passes(count):
    Path("subset.txt").write_text("".join(flags[:count]))
    return subprocess.call(["bash", "source/test.sh", "subset.txt"]) == 0


good, bad = 0, len(flags)
assert passes(good) and not passes(bad)
while bad - good > 1:
    middle = (good + bad) // 2
    good, bad = (middle, bad) if passes(middle) else (good, middle)
print(flags[good], end="")
