"""How a job of a sweep is called, everywhere."""

import json
from collections.abc import Mapping
from typing import Any


def job_title(name: str, params: Mapping[str, Any]) -> str:
    return f"{name} [{format_params(params)}]" if params else name


def format_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_formatted(value)}" for key, value in params.items())


def _formatted(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
