"""Token counts of two tokenizers on JSON Lines: encode_loop.py A B DATA"""

import json
import sys

from transformers import AutoTokenizer

first, second = map(AutoTokenizer.from_pretrained, sys.argv[1:3])
counts, same = {"a": [], "b": []}, 0
with open(sys.argv[3]) as lines:
    for line in lines:
        text = json.loads(line)["text"]
        a, b = first.encode(text), second.encode(text)
        counts["a"].append(len(a))
        counts["b"].append(len(b))
        same += a == b
records = len(counts["a"])
figures = {
    side: {"total": sum(each), "mean": sum(each) / records, "max": max(each)}
    for side, each in counts.items()
}
print(json.dumps({"records": records, "same_ids": same / records, **figures}))
