"""git_bayesect's own search on simulated trials: bayesect_model.py CASES SIZE CONFIDENCE PRIOR...

It needs the Python that has git_bayesect. A good commit fails 10% of the time.
"""

import json
import random
import sys

from git_bayesect import Bisector

cases, size = map(int, sys.argv[1:3])
confidence, *priors = map(float, sys.argv[3:])
rng = random.Random(0)
trials = right = 0
for _ in range(cases):
    culprit = rng.randrange(size)  # counted from the newest commit, as Bisector does
    bisector = Bisector([1] * (size + 1), *priors)
    while bisector.distribution.max() < confidence:
        index = bisector.select()
        bisector.record(index, index <= culprit or rng.random() < 0.1)
        trials += 1
    right += int(bisector.distribution.argmax() == culprit)
print(json.dumps({"trials": trials / cases, "right": right}))
