"""How far a trial got. One that got further was seen not to break in the earlier ways."""

import re
from enum import IntEnum

from ksect.jobs.verdict import LACKING, UNFINISHED, Failure
from ksect.orchestrator.search.protocol import Outcome

# How code fails when something that it uses is not there.
_SOMETHING_MISSING = re.compile(
    r"\b(?:(?:Import|ModuleNotFound|Name|Attribute|FileNotFound|Key|Type)Error|exit 127)\b"
    f"|{LACKING}"
)


class Stage(IntEnum):
    APPLY = 0
    BUILD = 1
    DECLINED = 2
    MISSING = 3
    CRASH = 4
    MISMATCH = 5
    PASS = 6


_STAGES: dict[Failure | None, Stage] = {
    "apply": Stage.APPLY,
    "build": Stage.BUILD,
    "declined": Stage.DECLINED,
    "mismatch": Stage.MISMATCH,
}


def stage_of(outcome: Outcome) -> Stage:
    if outcome.verdict == "good":
        return Stage.PASS
    # A launcher may hide a crash's exit status, and then only the missing output shows it.
    if outcome.failure == "exit" or outcome.signature.startswith(UNFINISHED):
        return Stage.MISSING if _SOMETHING_MISSING.search(outcome.signature) else Stage.CRASH
    return _STAGES.get(outcome.failure, Stage.CRASH if outcome.verdict == "bad" else Stage.BUILD)
