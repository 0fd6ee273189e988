"""Agreement of blocks and of expert sets in two files of drafts: drafts_loop.py A B"""

import json
import sys

import torch

first, second = (torch.load(path, weights_only=True) for path in sys.argv[1:3])
rounds = list(zip(first, second, strict=True))
figures = {}
for window in "AB":
    blocks, positions = 0, [0] * len(first[0][window][0])
    for x, y in rounds:
        for a, b in zip(x[window], y[window], strict=True):
            blocks += 1
            if a != b:
                positions[next(at for at in range(len(a)) if a[at] != b[at])] += 1
    equal = round((blocks - sum(positions)) / blocks, 4)
    figures[window] = {"blocks": blocks, "block_equal": equal, "first_diff_pos": positions}
routing = figures["routing_rows_same_expert_set"] = {}
for stage in range(len(first[0]["experts"])):
    same = [
        sorted(a) == sorted(b)
        for x, y in rounds
        for a, b in zip(x["experts"][stage], y["experts"][stage], strict=True)
    ]
    routing[f"stage{stage}"] = round(sum(same) / len(same), 4)
print(json.dumps(figures))
