"""Name the things that are saved in place of the file that a check needs."""

import re
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.text import as_text, open_bytes

_ARCHIVES = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd"}
_HTML = re.compile(r"<(!doctype|!--|html|head|body|title|meta|h1|\?xml)", re.IGNORECASE)


def first_bytes(path: Path) -> bytes:
    """The start of a file, unless it is a pipe or what a failed download left in its place."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise KsectError(f"{path}: is a pipe or a device, not a file")
    with open_bytes(path) as file, as_text(file, "replace") as decoded:
        head = file.peek(512)[:512]
        text = decoded.read(512).lstrip()
    if text.startswith("version https://git-lfs"):
        raise KsectError(f"{path}: is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if _HTML.match(text):
        raise KsectError(f"{path}: is an HTML page, most likely the error page of a download")
    return head


def refuse_unless_text(path: Path) -> None:
    head = first_bytes(path)
    if head.startswith(b"PAR1"):
        raise KsectError(f"{path}: is a Parquet file, not text; export it as JSON Lines")
    for mark, kind in _ARCHIVES.items():
        if head.startswith(mark):
            raise KsectError(f"{path}: is a {kind} archive, not text; unpack or export it first")
