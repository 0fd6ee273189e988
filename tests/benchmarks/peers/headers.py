"""Count a safetensors file's tensors, elements and prefixes through safe_open with torch."""

import json
import math
import sys
from collections import Counter

from safetensors import safe_open

with safe_open(sys.argv[1], framework="pt") as file:
    shapes = {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
elements = sum(map(math.prod, shapes.values()))
prefixes = Counter(name.partition(".")[0] for name in shapes)
print(json.dumps({"tensors": len(shapes), "elements": elements, "prefixes": prefixes}))
