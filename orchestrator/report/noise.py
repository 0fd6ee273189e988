"""What differs between the logs of any two runs, and so says nothing of a patch."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

_COMPARED_CHARACTERS = 2000
_MOST_WORDS = 500

_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"
_FIGURES = (
    r"\d{4}[-/]\d\d[-/]\d\d(?:[T_-]?\d\d[-:]?\d\d[-:]?\d\d(?:[.,]\d+)*)?",
    r"(?:\d\d-\d\d )?\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)*",
    r"1\d{9}(?:\d{3}|\.\d+)?\b",  # seconds since 1970
    r"0x[\da-f]{6,}",
    r"(?:\d+\.){3}\d+(?::\d+)?",
    rf"(?:\d+m)?{_NUMBER} ?"
    r"(?:[a-z]+/s|s/[a-z]+|[mnuµ]?s|sec(?:ond)?s?|min(?:ute)?s?|[KMGT]i?B)\b",
)
_WORDS = (
    r"[IWEF]\d{4} [\d:.]+(?: +\d+)?",  # glog, with its thread
    # A figure after a word that says that it measures the machine, not the model.
    r"(?:(?:run)?time(?![a-z])|timestamp|elapsed|duration|latency|throughput|[tg]?flop|per.sec"
    r"|speed|memory|allocated|reserved|(?:eta|mfu|took|sec)\b)"
    rf"[^\d|,;]{{0,40}}{_NUMBER}",
    r"(?:pid|port|process|trial|localhost)\W{1,4}\d[\w-]*",
    r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}",
    r"[\da-f]{6}-\d+\b",  # KSECT_TRIAL
    r"ksect-(?:tmp-)?[\da-f]{8}(?:/[\w-]*\d[\w-]*(?=/))*",  # a workspace, or a trial's TMPDIR
    r"tmp\.?\w{6,10}\b|pytest-\d+",
)
_NOISE = re.compile(
    rf"(?<![a-z\d.])(?:(?=\d)(?:{'|'.join(_FIGURES)})|{'|'.join(_WORDS)})|/s(?:ec)?\W{{1,4}}{_NUMBER}",
    re.IGNORECASE,
)


@lru_cache(maxsize=512)
def without_noise(line: str) -> str:
    """The line without times, timings, ports, addresses and the names of temporary folders."""
    return " ".join(_NOISE.sub("~", line[:_COMPARED_CHARACTERS]).split())


def without_fractions(line: str) -> str:
    """Whole numbers stay, since they tend to say which step or rank the line is about."""
    return re.sub(r"(?i)\s*-?\d+\.\d+(?:e[-+]?\d+)?", "#", without_noise(line))


def differing_words(line: str, other: str) -> list[tuple[str, bool]]:
    """`line` in pieces, each with whether it is a word that `other` lacks, and not noise."""
    words, others = (re.findall(r"[\w.+-]+|\s+|.", text) for text in (line, other))
    if max(len(words), len(others)) > _MOST_WORDS:
        return [(line, False)]
    differs = [True] * len(words)
    for start, _, size in SequenceMatcher(None, words, others, False).get_matching_blocks():
        differs[start : start + size] = [False] * size
    noise = {at for found in _NOISE.finditer(line) for at in range(*found.span())}
    pieces, end = [], 0
    for word, different in zip(words, differs, strict=True):
        end += len(word)
        pieces.append((word, different and not word.isspace() and end - 1 not in noise))
    if sum(len(word) for word, marked in pieces if marked) > 0.7 * len(line) > 20:
        return [(line, False)]  # another line altogether
    return pieces
