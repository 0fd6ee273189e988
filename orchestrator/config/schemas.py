"""JSON Schemas, generated from the types, for completion in editors."""

from typing import Any

from pydantic import BaseModel, TypeAdapter, create_model

from ksect.jobs.parity.registry import CHECKS
from ksect.orchestrator import results
from ksect.orchestrator.config.sweep_config import SweepFile
from ksect.orchestrator.config.trial_config import Selection, TrialConfig

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schema(name: str) -> dict[str, Any]:
    makers = {"config": TrialConfig.model_json_schema, "sweep": _sweep, "result": _result}
    return _DIALECT | makers[name]()


def _sweep() -> dict[str, Any]:
    """A job may give any part of its config, so it is offered every key and asked for none."""
    sweep = SweepFile.model_json_schema()
    entry = sweep["$defs"]["SweepEntry"]["properties"]
    models: list[type[BaseModel]] = [TrialConfig, Selection, *CHECKS.values()]
    for model in models:
        part = model.model_json_schema()
        for name, definition in part.get("$defs", {}).items():
            sweep["$defs"][name] = {k: v for k, v in definition.items() if k != "required"}
        entry |= part["properties"] | entry
    return sweep


def _result() -> dict[str, Any]:
    job: Any = results.BisectResult | results.TestResult | results.ErrorResult
    for check in CHECKS.values():
        job |= check.result
    row = create_model("SweepJob", __base__=results.SweepRow, result=(job, ...))
    rows: Any = list[row]
    sweep = create_model("Sweep", __base__=results.SweepResult, jobs=(rows, ...))
    every = job | sweep | results.PlanResult | results.DoctorResult
    return TypeAdapter(every).json_schema(mode="serialization")
