"""What a field's name says: which metric it is, and whether it is compared unasked."""

import re
from functools import lru_cache

# The second column of `step loss` lines. No name gives this key.
UNNAMED = "#"
# The keys that a run's training loss goes by, best first.
MAIN_LOSSES = ("loss", "lm loss", "train loss", "training loss", UNNAMED)
# The keys of a step counter, best first.
STEPS = (
    "global step",
    "trainer global step",
    "step",
    "steps",
    "train step",
    "current steps",
    "iteration",
    "iter",
    "update",
    "batch",
)

_SYNONYMS = {
    "lr": "learning rate",
    "gnorm": "grad norm",
    "gradnorm": "grad norm",
    "gradient norm": "grad norm",
}
_LEARNING = re.compile(
    r"(?<![a-z])(?:g?norm|gradnorm|lr|learning|acc|accuracy|ppl|perplexity|nll|rewards?|bpb)"
    r"(?![a-z])"
)
_MEASUREMENT = re.compile(
    r"time$|\b(?:times?|timestamp|date|elapsed|runtime|duration|latency|eta|dt|wall|wallclock"
    r"|remaining|took|[mun]?s|secs?|seconds?|minutes|hours?|throughput|speed|[tiwusqf]ps|tgs"
    r"|[mh]fu|[a-z]?flo[ps]s?|memo?|memory|vram|allocated|reserved|[kmg]i?b|power|energy|util"
    r"|utilization)\b"
)
_BOOKKEEPING = re.compile(r"(?:(?:local|global) )?rank|pid|epochs?|unnamed.*|")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()))


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """One spelling for `grad_norm`, `grad-norm`, `Grad Norm`, `gnorm` and `train/grad_norm`."""
    words = _words(re.sub(r"^train/|\([^()]*\)", "", name.strip()))
    return _SYNONYMS.get(words, words)


def speaks_of_learning(text: str) -> bool:
    """Whether a name, or a whole line, mentions a loss, a gradient norm or the like."""
    text = text.lower()
    return "loss" in text or _LEARNING.search(text) is not None


def is_compared_unasked(name: str) -> bool:
    """Timings, throughput and memory differ between equal runs."""
    words = _words(name)
    if "loss" in words.split() and "time" not in words.split()[1:]:
        return True
    return not (_MEASUREMENT.search(words) or _BOOKKEEPING.fullmatch(words))
