"""Tell a file's format from its first bytes, and name the things that are saved in its place."""

import re
from pathlib import Path
from typing import Literal

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.text_file import first_bytes

FileFormat = Literal["safetensors", "torch", "old_torch", "json"]

# Before version 1.6, torch.save began by pickling this number.
_OLD_TORCH_MARK = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
# A list of parameters in protobuf: the first has a name, then a tensor with dimensions and a type.
_MINDSPORE = re.compile(
    rb"\x0a[\x80-\xff]{0,4}[\x01-\x7f]\x0a.{2,300}?\x12.{1,60}?(B?Float|U?Int|Bool|str)", re.DOTALL
)
_CONVERT = "which is not supported; convert it to safetensors"


def unsupported_distcp(path: Path) -> KsectError:
    return KsectError(
        f"{path}: is a torch distributed checkpoint (.distcp), {_CONVERT}, or to one torch file "
        "with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch`"
    )


def file_format(path: Path) -> FileFormat:
    head = first_bytes(path)
    if path.suffix == ".distcp" or path.name == ".metadata":
        raise unsupported_distcp(path)
    if head.startswith(b"PK\x03\x04"):
        return "torch"
    if head.startswith(b"\x80") and _OLD_TORCH_MARK in head[:32]:
        return "old_torch"
    if head[4:8] == bytes(4) and head[8:].lstrip().startswith(b"{"):
        return "safetensors"

    if not head:
        raise KsectError(f"{path}: the file is empty (0 bytes): it was truncated or never written")
    if path.suffix == ".mindir" or _MINDSPORE.match(head):
        raise KsectError(f"{path}: is a MindSpore checkpoint, {_CONVERT}")
    if head.startswith(b"GGUF"):
        raise KsectError(f"{path}: is a GGUF file, {_CONVERT}")
    if path.suffix == ".json":
        return "json"
    if len(head) <= 8:
        raise KsectError(f"{path}: is truncated: it has only {len(head)} bytes")
    if path.suffix == ".safetensors" and not re.fullmatch(rb"[ -~\s]*", head):
        return "safetensors"  # its reader says what is wrong with the header
    if head.startswith(b"\x80"):
        raise KsectError(f"{path}: is a plain pickle, not a file that torch.save wrote")
    hint = f"; a .ckpt may be a MindSpore checkpoint, {_CONVERT}" if path.suffix == ".ckpt" else ""
    raise KsectError(f"{path}: is not a safetensors or torch file: it starts {head[:24]!r}{hint}")
