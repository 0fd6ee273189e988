"""Load a file that `torch.save` wrote, without running any code that it holds."""

import argparse
import re
import threading
import warnings
import zipfile
from pathlib import Path
from typing import Any, Literal

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.tensors.file_format import file_format
from ksect.jobs.text import without_escapes

# torch's list of allowed classes belongs to the process, and each load puts it back as it was.
_ALLOWED_CLASSES_LOCK = threading.Lock()


class TooLargeToLoad(KsectError):
    """torch's mapping is writable, so the system refuses one that is larger than its memory."""


def load_torch_file(path: Path, device: Literal["cpu", "meta"] = "cpu") -> Any:
    """The saved object. On the CPU, tensors are mapped from the file where its format allows."""
    found = file_format(path)
    if found not in ("torch", "old_torch"):
        raise KsectError(f"{path}: is a {found} file, not one that torch.save wrote")
    # torch would map compressed bytes as if they were values. It also picks its reader by a
    # path's suffix, which an open file does not have.
    mappable = found == "torch" and _is_uncompressed(path) and path.suffix != ".safetensors"
    mapped = mappable and device == "cpu"

    import torch

    with _ALLOWED_CLASSES_LOCK, warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")
        allowed = {argparse.Namespace}.difference(torch.serialization.get_safe_globals())
        try:
            with torch.serialization.safe_globals(list(allowed)):
                source = str(path) if mapped else file
                return torch.load(source, map_location=device, weights_only=True, mmap=mapped)
        except Exception as error:  # a damaged pickle can raise anything
            if isinstance(error, MemoryError) or "allocate memory" in str(error):
                raise TooLargeToLoad(f"{path}: needs more memory than there is to load") from None
            raise KsectError(f"{path}: {_cause(error)}") from None


def _is_uncompressed(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            records = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        raise KsectError(
            f"{path}: is truncated or damaged: a torch file ends with a zip directory, and these "
            f"{path.stat().st_size:,} bytes do not"
        ) from None
    if not any(record.filename.endswith("/data.pkl") for record in records):
        raise KsectError(f"{path}: is a zip archive, but not one that torch.save wrote")
    return all(record.compress_type == zipfile.ZIP_STORED for record in records)


def _cause(error: Exception) -> str:
    """torch's messages run to paragraphs, and advise a way of loading that ksect does not offer."""
    message = without_escapes(str(error))
    if forbidden := re.search(r"GLOBAL (\S+)", message):
        return (
            f"holds a `{forbidden[1]}`, which weights_only=True does not load because it could run "
            "code; save tensors and plain values only, such as a state_dict"
        )
    if "TorchScript" in message:
        return "is a TorchScript archive, which is not supported; save its state_dict"
    if isinstance(error, EOFError) or "unexpected EOF" in message:
        return "is truncated: it ends before its data does"
    if "Unsupported operand" in message:
        return "is damaged, or uses a pickle protocol that weights_only=True does not load"
    reason = message.rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
    return f"is truncated or damaged: torch says {reason[:200] or type(error).__name__}"
