"""What `compare drafts` takes and gives."""

from typing import Annotated, Literal

from pydantic import Field

from ksect.jobs.model import Number, Record, Result, Settings
from ksect.jobs.parity.check import Expected, TwoFiles
from ksect.jobs.values import Output


class DraftOptions(Settings):
    min_agreement: Annotated[float, Field(ge=0, le=1)] = 1
    """The share of blocks that must be equal in each window."""


class Window(Record):
    blocks: int
    block_equal: Number | None  # a share; None for a window without blocks
    first_diff_pos: list[int]  # for each position, the blocks that first differ there
    blocks_different: int


class DraftsResult(Result):
    kind: Literal["drafts"] = "drafts"
    status: Literal["pass", "fail"]
    a: str  # the files' names
    b: str
    rounds: int
    A: Window
    B: Window
    routing_rows_same_expert_set: dict[str, Number | None]  # by `stageN`; None without rows
    position_equal: dict[str, list[Number]]  # by window: the share of equal tokens at each position
    first_different_rounds: list[int]  # the first few in which a block differs


class ExpectedDrafts(Expected, DraftOptions):
    description = "A speculative decoder's drafts agree with the reference."

    path: Output
    """The drafts that the test writes, from `test.cwd`."""


class DraftsCheck(TwoFiles, DraftOptions):
    result, expected = DraftsResult, ExpectedDrafts
