"""Metrics in one JSON document: golden values, `trainer_state.json` or a list of records."""

import math
from collections.abc import Iterator
from typing import Any

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.metrics.clock import Clock
from ksect.jobs.parity.metrics.curves import Reading
from ksect.jobs.parity.metrics.lines import from_object
from ksect.jobs.parity.metrics.names import STEPS, UNNAMED, key_of
from ksect.jobs.parity.metrics.numbers import json_number, to_step


def from_document(document: Any, place: str) -> Iterator[Reading]:
    if isinstance(document, dict) and isinstance(document.get("log_history"), list):
        return _records(document["log_history"], f"{place}: log_history")
    if isinstance(document, dict):
        return _golden(document, place)
    if isinstance(document, list) and document and isinstance(document[0], dict):
        return _records(document, place)
    return _golden({UNNAMED: document}, place)


def _records(records: list[Any], place: str) -> Iterator[Reading]:
    clock = Clock()
    for number, record in enumerate(records, 1):
        check_record(record, f"{place}: record {number}")
        if reading := clock.place("records", from_object(record)):
            yield reading


def check_record(record: Any, place: str) -> None:
    if not isinstance(record, dict):
        raise KsectError(f"{place}: the record is not a JSON object")
    if record.get("step") is not None:
        _step(record["step"], place)
    if record.get("loss") is not None and not from_object({"loss": record["loss"]}):
        raise KsectError(f"{place}: loss is {record['loss']!r:.40}, not a number")


def _golden(document: dict[str, Any], place: str) -> Iterator[Reading]:
    """Each metric is `{values: {step: value}}`, `{step: value}`, or a list of values."""
    counter = next((name for name in document if key_of(name) in STEPS), "")
    step_column = document[counter] if counter and isinstance(document[counter], list) else None
    for name, entry in document.items():
        values = entry.get("values", entry) if isinstance(entry, dict) else entry
        if name == counter or not _is_curve(values):
            continue
        where = f"{place}: {name!r}"
        steps = step_column
        if isinstance(values, dict):
            steps, values = list(values), list(values.values())
        elif isinstance(entry, dict) and "start_step" in entry:
            start = _step(entry["start_step"], where)
            interval = _step(entry.get("step_interval", 1), where)
            steps = [start + interval * position for position in range(len(values))]
        if steps is not None and len(steps) != len(values):
            raise KsectError(f"{where} has {len(values)} values for {len(steps)} steps")
        for position, value in enumerate(values):
            step = position + 1 if steps is None else _step(steps[position], where)
            number = math.nan if value is None else json_number(value)  # as JavaScript writes NaN
            if number is None:
                raise KsectError(f"{where} at step {step} is {value!r:.40}, not a number")
            yield Reading("golden", step, steps is None, {name: number})


def _is_curve(values: Any) -> bool:
    if isinstance(values, dict):
        return any(step.isdigit() for step in values) and _is_curve(list(values.values()))
    return isinstance(values, list) and any(json_number(value) is not None for value in values)


def _step(value: Any, where: str) -> int:
    step = to_step(json_number(value))
    if step is None:
        raise KsectError(f"{where}: step {value!r:.40} is not a whole number")
    return step
