"""Find the named numbers in a line of a log: `name: value` pairs, a dictionary, or a pattern."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from ksect.jobs.parity.metrics.curves import Values
from ksect.jobs.parity.metrics.names import STEPS, key_of, speaks_of_learning
from ksect.jobs.parity.metrics.numbers import NO_VALUE, NUMBER, json_number, to_number

_WRAPPER = r"(?:[a-z][\w.]{0,30}\(\[?|\[)?"  # tensor(2.5), np.float32(2.5), [2.5]
_WORD = r"[^\W\d][\w./@-]{0,80}"
_UNIT = r"(?:(?:[a-z]{1,8}/)?(?:[mun]?s|secs?|seconds)(?:/[a-z]{1,8})?|[KMG]i?B)"
_PAIR = re.compile(
    rf"(?<![\w.])(?P<name>{_WORD}(?: {_WORD}){{0,6}}?(?: ?\([^()]{{0,40}}\))?)"
    rf"(?:\s{{0,40}}[:=]\s*|\s+){_WRAPPER}(?P<number>{NUMBER})"
    r"(?!(?<=nan) iterations)"  # Megatron's `number of nan iterations: 0`
    rf"(?: ?(?P<unit>{_UNIT})(?![\w/:=])|(?![^\W_]|[.,:]\d))"
)
_BLANK_LOSS = re.compile(rf"(?i:loss)(?:[\s:=]{{1,40}}{NO_VALUE}|\s?[:=]\s{{0,40}}(?:[|,]|$))")
_COUNTER = re.compile(
    r"(?<![a-z_./-])(?<!per )(?P<name>(?:global[ _]?|train[_/])?step|iteration|iter|update|batch"
    r"|epoch)\s*(?:[:=#]\s*)?(?:[\[(]\s*)?(?P<number>\d{1,3}(?:,\d{3})+|\d{1,18})(?!\.?\d)"
    r"(?:\s*(?:/|of)\s*\d[\d,]*)?",
    re.IGNORECASE,
)
# `validate step: 10 loss: 2.5` is not the training loss at step 10.
_PHASE = re.compile(r"\b(eval|evaluat\w+|val|valid\w*|test)\W{1,4}(?:loss )?(?:at )?$", re.I)
# A progress bar is redrawn by the clock, so what it shows differs between equal runs.
_PROGRESS_BAR = re.compile(r"%\|[^|]{0,999}\|[^\[]{0,99}\[[^\]]{0,999}\]")
_ENTRY = re.compile(
    rf"""['"](?P<name>[^'"]{{1,200}})['"]\s*:\s*['"]?{_WRAPPER}"""
    rf"(?P<number>{NUMBER.replace('(?:,', '(?:_')})(?![\w.:-])"
)
_CONTAINERS = {"metrics", "data", "logs", "values"}


def from_pairs(line: str, asked: Collection[str]) -> Iterator[Values]:
    """Lines like `step 3 loss 2.5`, `step=3 loss=2.5` and `iteration 3/10 | lm loss: 2.5 |`."""
    if not speaks_of_learning(line) and not _may_mention(line.lower(), asked):
        return
    if "%|" in line:
        line = _PROGRESS_BAR.split(line)[-1]
    # Ranks that write at the same moment may share a line: a repeated counter starts the next.
    start, counters = 0, dict[str, re.Match[str]]()
    for counter in _COUNTER.finditer(line):
        name = counter["name"].lower()
        if name in counters:
            yield from _entry(line, start, counter.start(), counters, asked)
            start, counters = counter.start(), {}
        counters[name] = counter
    if counters:
        yield from _entry(line, start, len(line), counters, asked)


def _may_mention(line: str, asked: Collection[str]) -> bool:
    return any(key.partition(" ")[0] in line for key in asked)


def _entry(
    line: str, start: int, end: int, counters: dict[str, re.Match[str]], asked: Collection[str]
) -> Iterator[Values]:
    starts = [counter.start() for counter in counters.values()]
    ends = [counter.end() for counter in counters.values()]
    before, *after = (line[i:j] for i, j in zip([start, *ends], [*starts, end], strict=True))
    # What comes before the step is mostly the logger's: a date, a process id, a line number.
    pairs = [pair for pair in _pairs(before) if _is_wanted(pair[0], asked)]
    pairs += [pair for text in after for pair in _pairs(text)]
    is_blank = not any(_is_wanted(name, asked) for name, _ in pairs)
    if is_blank and not _BLANK_LOSS.search(line, start, end):
        return
    phase = next(filter(None, (_PHASE.search(text[-40:]) for text in [before, *after[:-1]])), None)
    steps = {name: float(found["number"].replace(",", "")) for name, found in counters.items()}
    if is_blank:  # `step 1 loss None`: the run was at this step, so it did not start later
        if not phase:
            yield steps
        return
    values: Values = {}
    for name, value in pairs:
        if phase and not name.lower().startswith(phase[1].lower()):
            name = f"{phase[1].lower()} {name}"
        if name in values:
            yield values | steps
            values = {}
        values[name] = value
    yield values | steps


def _pairs(text: str) -> Iterator[tuple[str, float]]:
    for name, number, unit in _PAIR.findall(text):
        if (value := to_number(number)) is not None:
            yield (f"{name} ({unit})" if unit else name), value


def _is_wanted(name: str, asked: Collection[str]) -> bool:
    return speaks_of_learning(name) or key_of(name) in asked


def from_dictionary(line: str, asked: Collection[str]) -> Values:
    """A JSON object, or a dictionary as Python prints it, anywhere in the line."""
    before, brace, rest = line.partition("{")
    text = brace + rest[: rest.rfind("}") + 1]
    try:
        values = from_object(json.loads(text))
    except (ValueError, RecursionError):
        numbers = ((name, to_number(number)) for name, number in _ENTRY.findall(text))
        values = {name: number for name, number in numbers if number is not None}
    if "%|" not in before:
        for counter in _COUNTER.finditer(before):
            values.setdefault(counter["name"], float(counter["number"].replace(",", "")))
    keys = [key_of(name) for name in values]
    # Programs also print their settings as dictionaries.
    if any(key in STEPS or key == "epoch" for key in keys):
        is_metrics = not before.strip() or any(_is_wanted(name, asked) for name in values)
    else:
        is_metrics = any(key.endswith("loss") or key in asked for key in keys)
    return values if is_metrics else {}


def from_object(record: dict[str, Any], prefix: str = "") -> Values:
    values: Values = {}
    for name, value in record.items():
        if isinstance(value, dict):
            values |= from_object(value, prefix if name in _CONTAINERS else f"{prefix}{name}/")
        elif (number := json_number(value)) is not None:
            values[prefix + name] = number
    return values


def from_pattern(line: str, pattern: re.Pattern[str]) -> Iterator[Values]:
    for found in pattern.finditer(line):
        groups = found.groupdict("").items()
        numbers = ((name, to_number(text.strip("'\",;:|()[]{} "))) for name, text in groups)
        yield {name: number for name, number in numbers if number is not None}
