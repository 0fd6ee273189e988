"""Run picire on flags.txt, again after each removal: picire_each.py PICIRE [OPTION]..."""

import json
import subprocess
import sys
from pathlib import Path

test = Path("fails.sh").absolute()
test.write_text(f'#!/bin/bash\n! bash {Path.cwd()}/source/test.sh "$1"\n')
test.chmod(0o755)
flags, found = Path("flags.txt").read_text().split(), []
while True:
    Path("left.txt").write_text("".join(f"{flag}\n" for flag in flags))
    out = Path(f"reduced-{len(found)}")
    files = ["--input", "left.txt", "--test", test, "--out", out, "--encoding", "utf-8"]
    done = subprocess.run([*sys.argv[1:], *files], capture_output=True, text=True, check=False)
    # It starts by asserting that its input fails, which serves as the last trial.
    if "AssertionError" in done.stderr:
        break
    assert done.returncode == 0, done.stderr
    found.append((out / "left.txt").read_text().split())
    flags.remove(found[-1][-1])
print(json.dumps(sorted(map(sorted, found))))
