"""Where a good and a bad log part, leaving aside what differs between any two runs."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice, zip_longest
from pathlib import Path

from ksect.jobs.limits import MIB
from ksect.orchestrator.report import logs
from ksect.orchestrator.report.document import File, Line, LogPair, SideBySide

_SCANNED_BYTES = 16 * MIB
_SCANNED_LINES = 50_000
_COMPARED_CHARACTERS = 2000
_LOOK_AHEAD = 100  # lines, within which ranks may print in another order
_BEFORE = 3
_AFTER = 7

_NUMBER = r"\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?"
_NOISE = re.compile(
    "|".join(
        (
            r"\b\d{4}[-/]\d\d[-/]\d\d(?:[T_-]?\d\d[-:]?\d\d[-:]?\d\d(?:[.,]\d+)*)?",
            r"\b(?:\d\d-\d\d )?\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)*",
            r"\b1\d{9}(?:\d{3}|\.\d+)?\b",  # seconds since 1970
            r"\b0x[\da-f]{6,}|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}",
            rf"\b(?:\d+m)?{_NUMBER} ?(?:[mnuµ]?s|sec(?:ond)?s?|min(?:ute)?s?|[KMGT]i?B|[a-z]+/s)\b",
            # A figure after a word that says that it measures the machine, not the model.
            r"(?:time(?![a-z])|timestamp|elapsed|duration|latency|throughput|flop|per.sec|/s(?:ec)?\b"
            r"|speed|memory|allocated|reserved|\b(?:eta|mfu|took)\b)"
            rf"[^\d|,;\n]{{0,40}}{_NUMBER}",
            r"(?:(?<![a-z])(?:pid|port|process|trial)\W{0,4}|localhost:|(?:\d+\.){3}\d+:)\d[\w-]*",
            # Workspaces and temporary folders differ in a part that has digits, or that we name.
            r"/(?:ksect|tmp|pytest-|worker|trial|slot)[\w.-]*(?:/\d+\b)?",
        )
    ),
    re.IGNORECASE,
)


@lru_cache(maxsize=4 * _LOOK_AHEAD)
def without_noise(line: str) -> str:
    """The line without times, timings, ports, addresses and the names of temporary folders."""
    return " ".join(_NOISE.sub("~", line[:_COMPARED_CHARACTERS]).split())


def differing_words(line: str, other: str) -> list[tuple[str, bool]]:
    """`line` in pieces, each with whether it is a word that `other` lacks, and not noise."""
    words, others = (re.findall(r"[\w.+-]+|\s+|.", text) for text in (line, other))
    differs = [True] * len(words)
    if max(len(words), len(others)) > 500:
        return [(line, False)]
    for start, _, size in SequenceMatcher(None, words, others, False).get_matching_blocks():
        differs[start : start + size] = [False] * size
    noise = [range(*found.span()) for found in _NOISE.finditer(line)]
    pieces, end = [], 0
    for word, different in zip(words, differs, strict=True):
        end += len(word)
        counts = different and not word.isspace() and not any(end - 1 in span for span in noise)
        pieces.append((word, counts))
    if sum(len(word) for word, counts in pieces if counts) > 0.7 * len(line) > 20:
        return [(line, False)]  # another line altogether
    return pieces


def side_by_side(
    folder: Path, good_log: str, bad_log: str, expected: str | None, actual: str | None
) -> Iterator[SideBySide]:
    """The first difference, then the line that decided the verdict, or else the logs' ends."""
    good, bad = folder / good_log, folder / bad_log
    if not (good.is_file() and bad.is_file()):
        return
    files = File(good_log), File(bad_log)
    first = _first_difference(good, bad)
    if first:
        yield SideBySide("The logs at their first difference", *files, first)
    shown = [pair.bad for pair in first if pair.bad and pair.differs]
    if actual and any(actual.strip() in line.text for line in shown):
        return
    bad_place, decided = logs.find(bad, actual)
    good_place, _ = logs.find(good, expected if decided else None)
    before, after = (_BEFORE, _BEFORE) if decided else (_AFTER, 0)
    good_lines, bad_lines = (
        logs.lines_before(path, place, before) + _take(logs.lines_from(path, place, MIB), after)
        for path, place in ((good, good_place), (bad, bad_place))
    )
    if not set(good_lines + bad_lines) <= {line for pair in first for line in pair[:2]}:
        title = "The line that decided" if decided else "The ends of the logs"
        yield SideBySide(title, *files, _aligned(good_lines, bad_lines))


def _first_difference(good_log: Path, bad_log: Path) -> list[LogPair]:
    good, bad = (logs.lines_from(path, logs.START, _SCANNED_BYTES) for path in (good_log, bad_log))
    good_ahead, bad_ahead = deque(_take(good, _LOOK_AHEAD)), deque(_take(bad, _LOOK_AHEAD))
    before: deque[LogPair] = deque(maxlen=_BEFORE)
    for _ in range(_SCANNED_LINES):
        if not (good_ahead and bad_ahead):
            break
        twin = _twin(good_ahead[0], bad_ahead)
        if twin is None or _twin(bad_ahead[0], good_ahead) is None:
            break
        before.append(LogPair(good_ahead.popleft(), twin, differs=False))
        bad_ahead.remove(twin)
        good_ahead += _take(good, 1)
        bad_ahead += _take(bad, 1)
    else:
        return []
    cut_short = (
        not ahead and path.stat().st_size > _SCANNED_BYTES
        for ahead, path in ((good_ahead, good_log), (bad_ahead, bad_log))
    )
    if any(cut_short) or not (good_ahead or bad_ahead):
        return []
    return [*before, *_aligned(list(good_ahead), list(bad_ahead))[:_AFTER]]


def _twin(line: Line, candidates: Sequence[Line]) -> Line | None:
    return next((other for other in candidates if _same(line, other)), None)


def _same(a: Line, b: Line) -> bool:
    return a.text == b.text or without_noise(a.text) == without_noise(b.text)


def _aligned(good: Sequence[Line], bad: Sequence[Line]) -> list[LogPair]:
    """Face each line with one that has the same words, whatever their figures."""
    good_shapes, bad_shapes = (
        [re.sub(rf"\s*-?{_NUMBER}", "#", without_noise(line.text)) for line in side]
        for side in (good, bad)
    )
    matcher = SequenceMatcher(None, good_shapes, bad_shapes, autojunk=False)
    return [
        LogPair(a, b, differs=not (a and b and _same(a, b)))
        for _, a0, a1, b0, b1 in matcher.get_opcodes()
        for a, b in zip_longest(good[a0:a1], bad[b0:b1])
    ]


def _take(lines: Iterator[Line], count: int) -> list[Line]:
    return list(islice(lines, count))
