"""Find the tensors in a torch file, and where in the file their elements lie.

Values are then read like those of any other file. They never pass through torch's mapping, whose
pages would stay resident, and a task that compares them needs no torch.
"""

import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ksect.jobs import limits
from ksect.jobs.errors import KsectError
from ksect.jobs.parity.tensors.tensor import DTYPES, Checkpoint, Tensor, row_major, top_prefix
from ksect.jobs.parity.tensors.torch_file import TooLargeToLoad, load_torch_file
from ksect.jobs.wording import listed

_DTYPE_NAMES = {f"torch.{dtype.name}": name for name, dtype in DTYPES.items()}
# Where Lightning, Megatron, DeepSpeed and most training loops keep the model's own tensors.
_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "module")
_ZIP_ENTRY_HEAD = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


def read_torch(path: Path, zipped: bool) -> Checkpoint:
    try:
        found, notes = _tensors_in(path, load_torch_file(path))
        starts = _mapped_starts(path, found) if zipped else {}
    except TooLargeToLoad:
        if not zipped:
            raise
        found, notes = _tensors_in(path, load_torch_file(path, "meta"))
        starts = _declared_starts(path, found)
        if any(tensor.numel() and name not in starts for name, tensor in found.items()):
            raise
    tensors = {name: _locate(path, name, found[name], starts.get(name)) for name in found}
    return Checkpoint(tensors, [path], notes=notes)


def _tensors_in(path: Path, saved: Any) -> tuple[dict[str, Any], list[str]]:
    """Tensors by their dotted names, and a note on whatever else the file holds."""
    found: dict[str, Any] = {}
    other_values: dict[str, None] = {}
    for keys, value in _leaves(path, _unwrapped(saved)):
        name = ".".join(keys) or "tensor"
        if not isinstance(value, torch.Tensor):
            other_values[top_prefix(name)] = None
        elif found.setdefault(name, value) is not value:
            raise KsectError(f"{path}: two nested tensors both have the name {name!r}")
    if not found:
        raise KsectError(f"{path}: holds no tensors, so it is not a checkpoint")
    if not other_values:
        return found, []
    places = listed(list(other_values))
    return found, [f"{path}: values that are not tensors are left out (in {places})."]


def _unwrapped(saved: Any) -> Any:
    """Give the model's tensors the names that they have in a bare state dict."""
    if isinstance(saved, dict):
        for key in _STATE_DICT_KEYS:
            if isinstance(saved.get(key), dict):
                rest = {name: value for name, value in saved.items() if name != key}
                return saved if rest.keys() & saved[key].keys() else {**saved[key], **rest}
    return saved


def _leaves(path: Path, saved: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    pending: list[tuple[tuple[str, ...], Any]] = [((), saved)]
    values = 0
    while pending:
        keys, value = pending.pop()
        if not isinstance(value, dict | list | tuple):
            yield keys, value
            continue
        values += len(value)
        if len(keys) >= limits.NESTING_DEPTH:
            raise KsectError(f"{path}: nested deeper than the limit of {limits.NESTING_DEPTH}")
        if values > limits.TORCH_FILE_VALUES:
            raise KsectError(f"{path}: more values than the limit of {limits.TORCH_FILE_VALUES:,}")
        items = value.items() if isinstance(value, dict) else enumerate(value)
        pending += reversed([((*keys, str(key)), item) for key, item in items])


def _plain_storages(tensors: dict[str, Any]) -> dict[str, Any]:
    """The storages that hold values just as the file does."""
    return {
        name: tensor.untyped_storage()
        for name, tensor in tensors.items()
        if tensor.layout == torch.strided and not tensor.is_nested and tensor.numel()
        if not (tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
    }


def _mapped_starts(path: Path, tensors: dict[str, Any]) -> dict[str, int]:
    """Where each storage starts in the file, if just one address for torch's mapping of the file
    puts every storage on a record of its size."""
    records, storages = _storage_records(path), _plain_storages(tensors)
    spans = sorted({(each.data_ptr(), each.nbytes()) for each in storages.values()}, reverse=True)
    if not spans:
        return {}
    fitting = [
        address
        for address in (spans[-1][0] - offset for offset, _ in records)
        if all((start - address, size) in records for start, size in spans)
    ]
    if len(fitting) != 1:
        return {}
    return {name: storage.data_ptr() - fitting[0] for name, storage in storages.items()}


def _declared_starts(path: Path, tensors: dict[str, Any]) -> dict[str, int]:
    """Recent versions of torch mark a storage on the meta device with its place in the file."""
    records, starts = _storage_records(path), {}
    for name, storage in _plain_storages(tensors).items():
        start = getattr(storage, "_checkpoint_offset", None) or 0
        if (start, storage.nbytes()) in records:
            starts[name] = start
    return starts


def _storage_records(path: Path) -> set[tuple[int, int]]:
    """The offset and size of each record that holds little-endian values, uncompressed."""
    records = set()
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        for record in archive.infolist():
            name = record.filename.partition("/")[2]
            is_order, is_storage = name == "byteorder", name.startswith("data/")
            if record.compress_type != zipfile.ZIP_STORED:
                return set()
            if is_order or is_storage:
                file.seek(record.header_offset)
                offset = sum(_ZIP_ENTRY_HEAD.unpack(file.read(_ZIP_ENTRY_HEAD.size))) + file.tell()
                file.seek(offset)
                if is_order and file.read(record.file_size) != b"little":
                    return set()
                if is_storage:
                    records.add((offset, record.file_size))
    return records


def _locate(path: Path, name: str, tensor: Any, storage_start: int | None) -> Tensor:
    if tensor.is_nested or (tensor.is_meta and storage_start is None and tensor.numel()):
        fault = "is on the meta device and has no values" if tensor.is_meta else "is ragged"
        raise KsectError(f"{path}: tensor {name!r} {fault}")
    expands = tensor.layout != torch.strided or tensor.nbytes > tensor.untyped_storage().nbytes()
    if expands and tensor.numel() > limits.EXPANDED_TENSOR_ELEMENTS:
        raise KsectError(
            f"{path}: tensor {name!r} is sparse or broadcast, and has more elements than the "
            f"limit of {limits.EXPANDED_TENSOR_ELEMENTS:,}"
        )
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    dtype, shape = _DTYPE_NAMES.get(str(tensor.dtype)), tuple(tensor.shape)
    if dtype is None:
        raise KsectError(f"{path}: tensor {name!r} has the unsupported dtype {tensor.dtype}")
    if dtype == "F4":  # torch counts pairs of elements
        shape = (*shape[:-1], 2 * shape[-1]) if shape else (2,)
        storage_start = None

    if not tensor.numel():
        return Tensor(dtype, shape, b"", 0, row_major(shape))
    if storage_start is not None:
        offset = storage_start + tensor.storage_offset() * tensor.element_size()
        return Tensor(dtype, shape, str(path.absolute()), offset, tensor.stride())
    dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
    flat = dense.contiguous().as_strided((tensor.numel(),), (1,))
    return Tensor(dtype, shape, flat.view(torch.uint8).numpy().tobytes(), 0, row_major(shape))
