"""The parity checks. Commands, config keys, schemas and reports all follow from this one list."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ksect.jobs.parity.check import Check, Expected

_CLASSES = {
    "inspect": "inspection.check.InspectCheck",
    "checkpoints": "checkpoints.check.CheckpointsCheck",
    "drafts": "drafts.check.DraftsCheck",
    "tokenizers": "tokenizers.check.TokenizersCheck",
    "metrics": "metrics.check.MetricsCheck",
}


class _Checks(Mapping[str, "type[Check]"]):
    """Imports a class when it is asked for, because `--help` needs only the kinds."""

    def __getitem__(self, kind: str) -> "type[Check]":
        module, _, name = _CLASSES[kind].rpartition(".")
        check: type[Check] = getattr(import_module(f"ksect.jobs.parity.{module}"), name)
        return check

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


CHECKS = _Checks()


def expect_keys() -> "dict[str, type[Expected]]":
    """The checks that can be a key of `expect`, in the order in which a trial judges them."""
    keys = [(kind, check.expected) for kind, check in CHECKS.items() if check.expected]
    return dict(sorted(keys, key=lambda key: not key[1].judged_first))
