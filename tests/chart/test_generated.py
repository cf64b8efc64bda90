import re
import shutil
import subprocess
import sys

import msgspec
import pytest
import yaml

from codegen import crds
from codegen.schemas import Dialect, schema_of
from harness.tools import ROOT, program
from tests.support.helm import CHART
from warmstart_operator.api.crds import CacheSpec, StoreSpec


def version(name):
    [only] = yaml.safe_load((CHART / f"crds/{name}.yaml").read_text())["spec"]["versions"]
    return only


def nodes(schema):
    yield schema
    for child in (*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(child, dict):
            yield from nodes(child)


def defaulted(schema, value):
    """As the API server fills in defaults."""
    fields = schema.get("properties")
    if not fields:
        return value
    return {name: defaulted(field, value.get(name, field.get("default"))) for name, field in fields.items()}


def codegen(folder, *arguments):
    program("helm")
    return subprocess.run([sys.executable, "-m", "codegen", *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.tools
def test_generated_files_are_current():
    checked = codegen(ROOT, "--check")
    assert checked.returncode == 0, checked.stderr


@pytest.mark.tools
def test_a_stale_file_is_named_and_only_rewritten_when_asked(tmp_path):
    for folder in ("codegen", "charts", "deploy", "docs", "testbed"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    stale = tmp_path / "deploy/crds.yaml"
    stale.write_text("old")
    checked = codegen(tmp_path, "--check")
    assert (checked.returncode, stale.read_text()) == (1, "old")
    assert "deploy/crds.yaml" in checked.stderr
    assert codegen(tmp_path).returncode == 0
    assert stale.read_text() == (ROOT / "deploy/crds.yaml").read_text()


def test_the_api_servers_defaults_are_the_operators():
    spec = version("compilecaches")["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert defaulted(spec, {"store": {"bucket": "abc"}}) == msgspec.to_builtins(CacheSpec(store=StoreSpec("abc")))
    assert "Off" in spec["properties"]["mode"]["enum"]


@pytest.mark.parametrize("name", ["compilecaches", "compilecacheentries"])
def test_schemas_are_structural_and_a_status_takes_a_newer_operators_words(name):
    schema = version(name)["schema"]["openAPIV3Schema"]
    for node in nodes(schema):
        assert isinstance(node["type"], str)
        assert not {"properties", "additionalProperties"} <= node.keys()
        assert not re.search(r"\\Z|\(\?[=!<]", node.get("pattern", "")), "Go has no such pattern"
    assert not any(node.keys() & {"enum", "required"} for node in nodes(schema["properties"]["status"]))


@pytest.mark.parametrize("name", ["compilecaches", "compilecacheentries"])
def test_every_column_shows_a_field_that_exists(name):
    for column in version(name)["additionalPrinterColumns"][:-1]:
        schema = version(name)["schema"]["openAPIV3Schema"]
        for field in re.sub(r"\[.*]", "", column["jsonPath"]).split(".")[1:]:
            schema = schema.get("items", schema)["properties"][field]
        assert schema["type"] == column["type"]


def test_an_entry_is_written_whole_and_a_caches_status_apart():
    assert "subresources" not in crds.compile_cache_entry()["spec"]["versions"][0]
    assert crds.compile_cache()["spec"]["versions"][0]["subresources"] == {"status": {}}


def test_a_type_with_no_known_schema_stops_the_generator():
    with pytest.raises(TypeError, match=r"codegen/schemas\.py"):
        schema_of(set[int], Dialect.SPEC)
