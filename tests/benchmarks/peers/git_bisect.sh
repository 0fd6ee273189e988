#!/bin/bash
# git bisect run, with both ends checked. Prints the first bad commit.
set -eu
git checkout -q good
bash test.sh
git checkout -q bad
bash test.sh && exit 1
git bisect start --first-parent bad good >&2
git bisect run bash test.sh >&2
git rev-parse refs/bisect/bad
