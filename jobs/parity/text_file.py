"""Name the things that are saved in place of a text file."""

from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.text import encoding_of, open_bytes

_ARCHIVES = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd"}


def refuse_unless_text(path: Path) -> None:
    if path.exists() and not path.is_file() and not path.is_dir():
        raise KsectError(f"{path}: is a pipe or a device, not a file")
    with open_bytes(path) as file:
        head = file.read(512)
    text = head.decode(encoding_of(head), "replace").lstrip().lower()
    if text.startswith("version https://git-lfs"):
        raise KsectError(f"{path}: is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if text.startswith(("<!doctype", "<html", "<head", "<?xml")):
        raise KsectError(f"{path}: is an HTML page, most likely the error page of a download")
    if head.startswith(b"PAR1"):
        raise KsectError(f"{path}: is a Parquet file, not text; export it as JSON Lines")
    for mark, kind in _ARCHIVES.items():
        if head.startswith(mark):
            raise KsectError(f"{path}: is a {kind} archive, not text; unpack or export it first")
