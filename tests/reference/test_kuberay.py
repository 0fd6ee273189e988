"""The manifests against KubeRay's ray-operator/config/crd/bases, which KSECT_KUBERAY_CRDS names."""

import os
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.deploy.test_deploy import _manifest


def _strict(schema):
    """Kubernetes drops a misspelt key without a word."""
    if isinstance(schema, list):
        return list(map(_strict, schema))
    if not isinstance(schema, dict):
        return schema
    closed = schema.get("type") == "object" and "properties" in schema
    strict = {key: _strict(value) for key, value in schema.items()}
    return {"additionalProperties": False} | strict if closed else strict


@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_the_manifests_fit_kuberays_schemas(kind):
    folder = os.environ["KSECT_KUBERAY_CRDS"]
    definition = yaml.safe_load(Path(folder, f"ray.io_{kind}s.yaml").read_text())["spec"]
    manifest = _manifest(kind)
    assert manifest["kind"] == definition["names"]["kind"]
    versions = {f"{definition['group']}/{v['name']}": v for v in definition["versions"]}
    schema = versions[manifest["apiVersion"]]["schema"]["openAPIV3Schema"]
    validator = jsonschema.Draft4Validator(_strict(schema))
    validator.validate(manifest)
    manifest["spec"]["misspelt"] = True
    assert not validator.is_valid(manifest)
