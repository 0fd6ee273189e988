"""How a job of a sweep is called, everywhere."""

import json
from collections.abc import Mapping
from typing import Any


def job_title(name: str, params: Mapping[str, Any]) -> str:
    return f"{name} [{spell_params(params)}]" if params else name


def spell_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_spelt(value)}" for key, value in params.items())


def _spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
