"""Read the files of one run into curves."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.logs import read_log_lines
from ksect.jobs.parity.metrics.curves import DATA_STYLES, Curves, Reading, listing
from ksect.jobs.parity.metrics.documents import check_record, from_document
from ksect.jobs.parity.metrics.model import MetricOptions
from ksect.jobs.parity.metrics.stream import Stream
from ksect.jobs.parity.text_file import refuse_unless_text
from ksect.jobs.text import parse_json, read_json

_JSON_LINES = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_BLANK_OR_COMMENT = re.compile(r'[\s,;"]*(?:$|#|//)')


def read_curves(paths: Sequence[Path], options: MetricOptions) -> Curves:
    """The files may repeat each other's lines. Raise KsectError if none has a metric."""
    source = listing([str(path) for path in paths]) or "the run"
    curves = _read(paths, options, source)
    if options.pattern and not curves.metrics:
        # A pattern is for logs: the reference beside one may well be a table.
        curves = _read(paths, options.model_copy(update={"pattern": None}), source)
        if not curves.metrics or not curves.styles <= DATA_STYLES:
            raise KsectError(f"{source}: the pattern finds no step and value in any line")
    if not curves.metrics:
        is_empty = not any(path.stat().st_size for path in paths)
        raise KsectError(
            f"{source}: is empty"
            if is_empty
            else f"{source}: no metrics found; expected lines like `step 3 loss 2.5`, a table with "
            "a header, or JSON; for other lines give a pattern with named groups"
        )
    return curves


def _read(paths: Sequence[Path], options: MetricOptions, source: str) -> Curves:
    curves = Curves(source)
    for path in paths:
        refuse_unless_text(path)
        try:
            readings = _document_readings(path)
        except RecursionError:
            raise KsectError(f"{path}: the JSON is nested too deeply") from None
        for reading in readings or _line_readings(path, options):
            curves.add(reading)
    return curves


def _document_readings(path: Path) -> list[Reading]:
    """Nothing unless the whole file is one JSON document."""
    lines = list(islice(filter(None, map(str.strip, read_log_lines(path))), 2))
    if not lines or lines[0][0] not in "{[":
        return []
    is_json = path.suffix.lower() == ".json"
    if len(lines) > 1 and (lines[0].endswith("}") if is_json else lines[0] not in ("{", "[")):
        return []
    try:
        document = read_json(path)
    except KsectError:
        if is_json:
            raise
        return []  # a log that starts by printing its settings
    return list(from_document(document, str(path)))


def _line_readings(path: Path, options: MetricOptions) -> Iterator[Reading]:
    """A log may hold any line. A file whose suffix promises records may not."""
    stream = Stream(options)
    is_json_lines, is_table = (path.suffix.lower() in kind for kind in (_JSON_LINES, _TABLES))
    for number, line in enumerate(read_log_lines(path), 1):
        readings = stream.read(line)
        if (is_json_lines or is_table) and not _BLANK_OR_COMMENT.match(line):
            if is_json_lines:
                check_record(parse_json(line, f"{path}:{number}"), f"{path}:{number}")
            if is_table and stream.misfit and any(map(str.isdigit, line)):
                raise KsectError(f"{path}:{number}: malformed row: {stream.misfit}")
        if readings:
            yield from readings
