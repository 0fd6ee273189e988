"""A node's disk failing is a fault, never a verdict."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ksect.jobs.errors import DiskFull, TrialFault

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fault = DiskFull if error.errno in NO_ROOM else TrialFault
        raise fault(f"cannot write to {folder}: {error}") from error
