"""A sweep file, expanded into one job for each combination of its matrices."""

import glob
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.model import Settings, UserPath
from ksect.jobs.parity.table import CHECKS, Check
from ksect.jobs.parity.tokenizers.model import is_hub_name
from ksect.orchestrator.config.document import Document
from ksect.orchestrator.config.job import Job, Request
from ksect.orchestrator.config.load import typed_job
from ksect.orchestrator.config.selection import Selection
from ksect.orchestrator.config.trial_config import Workers, rebase
from ksect.orchestrator.config.yaml_text import Text, is_null, typed


class SweepEntry(Settings):
    """Any other key belongs to the job's config, or is an argument of its check."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    """Default: the kind."""
    kind: Literal["bisect", "test", "inspect", "checkpoints", "drafts", "tokenizers", "metrics"]
    config: UserPath | None = None
    """A base config. Keys given here override it."""
    matrix: dict[str, Any] = Field(default_factory=dict)
    """Dotted keys, each with a list of values or `{glob: PATTERN}`. Every combination runs."""
    exclude: list[dict[str, Any]] = Field(default_factory=list)
    """Combinations that do not run: those that have all the values of one of these."""


class SweepLimits(Settings):
    workers: Workers | None = None
    """Trials at once, over all jobs."""


class SweepFile(SweepLimits):
    name: str = "sweep"
    jobs: list[SweepEntry] = Field(min_length=1)


def expand_sweep(document: Document) -> Request:
    if "jobs" not in document.data and "test" in document.data:
        raise KsectError(f"{document.name}: this is not a sweep; run it with `ksect bisect`")
    sweep = document.validate(SweepFile)
    jobs: list[Job] = []
    for index, entry in enumerate(sweep.jobs):
        raw = document.data["jobs"][index]
        place = document.place_of("jobs", index, "kind")
        keys = Document(raw, place, document.base)
        jobs += _expand_entry(entry, keys, room=limits.SWEEP_JOBS - len(jobs))
    _refuse_shared_plots(jobs, document.name)
    return Request(tuple(jobs), sweep=sweep.name, workers=sweep.workers)


def _expand_entry(entry: SweepEntry, keys: Document, room: int) -> Iterator[Job]:
    common = replace(keys, data=_base_config(entry, keys))
    for key, value in keys.data.items():
        if key not in SweepEntry.model_fields:
            common = common.set(key, value) if "." in key else common.merge({key: value})
    for combination in _combinations(entry, keys, room):
        document = common
        for key, value in combination.items():
            document = document.set(key, value)
        params = {str(key): _shown(key, value) for key, value in combination.items()}
        yield replace(_job(entry.kind, document), name=entry.name or entry.kind, params=params)


def _job(kind: str, document: Document) -> Job:
    if kind != "test":
        return typed_job(kind, document)
    chosen = {key: value for key, value in document.data.items() if key in Selection.model_fields}
    rest = {key: value for key, value in document.data.items() if key not in chosen}
    for key in ("only", "without"):
        if isinstance(chosen.get(key), str) and not is_null(chosen[key]):
            chosen[key] = [chosen[key]]
    selection = replace(document, data=chosen).validate(Selection)
    return replace(typed_job(kind, replace(document, data=rest)), selection=selection)


def _base_config(entry: SweepEntry, keys: Document) -> Mapping[str, Any]:
    if entry.config is None:
        return {}
    if not os.path.isfile(entry.config):
        raise KsectError(f"{keys.place_of('config')}: config: {entry.config}: no such file")
    base = Document.read(entry.config)
    if entry.kind not in CHECKS:
        return rebase(base.data, base.base)
    return dict(base.data) | {
        key: str(base.base / os.path.expanduser(value))
        for key, value in base.data.items()
        if _is_check_path(entry.kind, key, value, base.base)
    }


def _is_check_path(kind: str, key: str, value: Any, base: Path) -> bool:
    if not isinstance(value, str) or is_null(value):
        return False
    if kind == "tokenizers" and key in ("a", "b"):
        return not is_hub_name(value, base / value)
    return key in ("a", "b", "path", "data", "plot")


def _combinations(entry: SweepEntry, keys: Document, room: int) -> list[dict[str, Any]]:
    raw_matrix = keys.data["matrix"] if entry.matrix else {}
    matrix = {key: _values(key, given, keys) for key, given in raw_matrix.items()}
    if (count := math.prod(map(len, matrix.values()))) > room:
        spelt = f"{count:,}" if count < 10**15 else f"about 1e{math.log10(count):.0f}"
        raise KsectError(
            f"{keys.place_of('matrix')}: the matrix has {spelt} combinations, which takes the "
            f"sweep past the limit of {limits.SWEEP_JOBS:,} jobs"
        )
    excluded = set(_excluded(matrix, keys)) if entry.exclude else set()
    kept = [
        {key: matrix[key][choice] for key, choice in zip(matrix, choices, strict=True)}
        for choices in itertools.product(*(range(len(values)) for values in matrix.values()))
        if choices not in excluded
    ]
    if not kept:
        raise KsectError(f"{keys.place_of('exclude')}: exclude leaves no combination to run")
    return kept


def _excluded(matrix: dict[str, list[Any]], keys: Document) -> Iterator[tuple[int, ...]]:
    """Each combination as the positions of its values."""
    meanings = {key: list(map(typed, values)) for key, values in matrix.items()}
    for index, rule in enumerate(keys.data["exclude"]):
        positions: dict[str, Sequence[int]] = {key: range(len(matrix[key])) for key in matrix}
        for key, value in rule.items():
            place, meaning = keys.place_of("exclude", index, key), typed(value)
            if key not in matrix:
                raise KsectError(f"{place}: exclude: {key!r} is not a key of this job's matrix")
            positions[key] = [
                i for i in positions[key] if matrix[key][i] == value or meanings[key][i] == meaning
            ]
            if not positions[key]:
                raise KsectError(f"{place}: exclude: the matrix has no {key} of {meaning!r}")
        yield from itertools.product(*positions.values())


def _values(key: str, given: Any, keys: Document) -> list[Any]:
    place = keys.place_of("matrix", key)
    if not (isinstance(given, list | tuple) or _is_glob(given)) or not given:
        raise KsectError(
            f"{place}: matrix.{key}: expected a list of values or {{glob: PATTERN}}, "
            f"not {typed(given)!r}"
        )
    values = []
    for item in [given] if _is_glob(given) else given:
        if not _is_glob(item):
            values.append(item)
            continue
        pattern = os.path.expanduser(item["glob"])
        matches = [] if "\0" in pattern else glob.glob(pattern, root_dir=keys.base, recursive=True)
        if not matches:
            raise KsectError(f"{place}: matrix.{key}: the glob {item['glob']!r} matches no file")
        values += [Text.at(place, match) for match in sorted(matches, key=_natural)]
    return values


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _is_glob(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["glob"] and isinstance(value["glob"], str)


def _shown(key: str, value: Any) -> Any:
    return str(value) if key.startswith("test.env.") and isinstance(value, str) else typed(value)


def _refuse_shared_plots(jobs: list[Job], place: str) -> None:
    owners: dict[Path, Job] = {}
    for job in jobs:
        plot = job.config.plot_file if isinstance(job.config, Check) else None
        if plot and owners.setdefault(plot, job) is not job:
            raise KsectError(
                f"{place}: the jobs {owners[plot].title!r} and {job.title!r} would both draw "
                f"{plot}; each job's report holds its plot anyway"
            )
