"""The two ways in which work stops without a verdict."""


class KsectError(Exception):
    """Bad usage or input. The message names the file, the place and the cause."""

    def __init__(self, message: str) -> None:
        # A file's name need not be UTF-8, and a Ray worker dies of an error whose text is not.
        super().__init__(message.encode(errors="backslashreplace").decode())


class TrialFault(Exception):
    """The worker, node or disk failed. It says nothing of the patches, so the trial runs again."""


class AddressInUse(TrialFault):
    """The command could not listen on a port, most likely because another trial holds it."""


class DiskFull(TrialFault):
    """The node has no room left for the trial's files."""
