"""What one trial holds, in Ray's own names."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, Field, TypeAdapter, ValidationError

Resources = Mapping[str, float]

_RAY_NAMES = {"cpu": "CPU", "gpu": "GPU", "npu": "NPU", "memory": "memory"}
DEVICES = ("GPU", "NPU", "TPU", "HPU", "neuron_cores")
WORKERS_WITHOUT_DEVICE = 8  # by default


def _in_ray_names(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    resources: dict[str, Any] = {}
    for name, amount in given.items():
        ray_name = _RAY_NAMES.get(str(name).lower(), str(name))
        if ray_name in resources:
            raise ValueError(f"{name} is given twice")
        resources[ray_name] = _amount(ray_name, amount)
    return {"CPU": 1} | resources


def _amount(name: str, amount: Any) -> float:
    if name == "object_store_memory":
        raise ValueError(f"a trial cannot hold {name}")
    try:
        number = float(TypeAdapter(ByteSize if name == "memory" else float).validate_python(amount))
    except ValidationError:
        example = "a size, such as 16GiB" if name == "memory" else "a number"
        raise ValueError(f"{name} must be {example}, not {amount!r}") from None
    if 0 < number < 0.0001 or (number > 1 and not number.is_integer()):
        raise ValueError(f"{name} must be a whole number or a fraction of one, not {amount}")
    return number


ResourcesKey = Annotated[
    dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]],
    BeforeValidator(_in_ray_names, json_schema_input_type=dict[str, float | str]),
]


def asks_for_device(resources: Resources) -> bool:
    return any(resources.get(name) for name in DEVICES)


def format_resources(resources: Resources) -> str:
    """As a config spells them: `{cpu: 1, gpu: 8}`."""
    return "{" + ", ".join(_format_one(*item) for item in resources.items()) + "}"


def _format_one(name: str, amount: float) -> str:
    if name == "memory":
        return f"memory: {ByteSize(amount).human_readable()}"
    return f"{name.lower() if name.lower() in _RAY_NAMES else name}: {amount:g}"
