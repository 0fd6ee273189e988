"""The options and the result of `compare tokenizers`."""

import os
import re
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from ksect.jobs.model import Number, Record, Result, Settings, UserPath

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def is_hub_name(name: str, as_path: Path) -> bool:
    """Beside a folder `out`, `out/tokenizer` is a folder that is missing, not a stranger's."""
    nearest = as_path.parent if "/" in name else as_path
    return bool(HUB_NAME.fullmatch(name)) and not os.path.lexists(nearest)


class TokenizerOptions(Settings):
    data: UserPath
    """A JSON Lines file with one record a line."""
    field: str | None = None
    """The key that holds a record's text. Default: `text`, else `content`, else `messages`."""
    sample: PositiveInt | None = None
    """Compare only this many records, drawn at random. Default: all."""
    seed: int = 0
    """Chooses the sample."""
    trust_remote_code: bool = False
    """Let a tokenizer run its own Python code."""


class Counts(Record):
    """Tokens per record."""

    total: int
    mean: Number
    max: int


class Difference(Record):
    """Tokens per record, a minus b."""

    mean: Number
    std: Number


class DifferentRecord(Record):
    line: int  # in the data file
    a: int  # tokens
    b: int
    first_diff_pos: int  # the first position, from 0, at which the ids differ
    text: str  # its start


class Vocabulary(Record):
    a: int  # sizes, with added tokens
    b: int
    only_in_a: int
    only_in_b: int
    different_id: int  # tokens that both have, under different ids
    examples: dict[str, list[str]]  # a few tokens for each of the three counts above


class SpecialToken(Record):
    """A role, such as `eos_token`, whose token or id differs. None: that side has none."""

    name: str
    a: str | None
    b: str | None
    a_id: int | None
    b_id: int | None


class Histogram(Record):
    """`counts[i]` records have a value from `start + i * width` to just below the next bin."""

    start: int
    width: int
    counts: list[int]


class Histograms(Record):
    a: Histogram  # `a` and `b` have the same bins
    b: Histogram
    difference: Histogram


class TokenizersResult(Result):
    kind: Literal["tokenizers"] = "tokenizers"
    status: Literal["pass", "fail"]
    a_name: str
    b_name: str
    records: int
    records_different: int
    a: Counts
    b: Counts
    difference: Difference
    same_ids: Number
    most_different: list[DifferentRecord]
    vocabulary: Vocabulary
    special_tokens: list[SpecialToken]
    histograms: Histograms
