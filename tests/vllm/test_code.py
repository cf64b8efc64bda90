"""Code that vLLM's own hash misses, on real vLLM: a plugin's, and a model's."""

import json
import shutil

import pytest

from harness.engines import Engine
from harness.tools import vllm

pytestmark = [pytest.mark.vllm, pytest.mark.thorough]

PLUGIN = """
def register():
    from vllm.model_executor.layers.activation import SiluAndMul

    stock = SiluAndMul.forward_native
    SiluAndMul.forward_native = staticmethod(lambda x: stock(x) * {factor})
"""
REMOTE_CODE = """
from transformers import LlamaConfig

class OwnConfig(LlamaConfig):
    model_type = "own"
    {line}
"""


def differences(report):
    return [each["factor"] for each in report["differences"]]


def test_a_plugin_that_is_added_or_edited_gets_its_own_answer(site, tmp_path):
    engine, folder = Engine(), tmp_path / "plugin"
    (folder / "scaling-1.0.dist-info").mkdir(parents=True)
    (folder / "scaling-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: scaling\nVersion: 1.0\n")
    (folder / "scaling-1.0.dist-info/entry_points.txt").write_text("[vllm.general_plugins]\ns = scaling:register\n")
    runs = [engine.serve(site)]
    for factor in (-2.0, -0.5):
        (folder / "scaling.py").write_text(PLUGIN.format(factor=factor))
        runs.append(engine.serve(site, PYTHONPATH=f"{engine.path}:{folder}"))

    assert [run.outcomes for run in runs] == 3 * [["miss no-entry"]]
    assert [differences(run.reports[0])[0] for run in runs[1:]] == 2 * ["code.scaling"]
    assert len({tuple(run.answer[0]) for run in runs}) == 3


def test_remote_code_hits_until_it_changes(site, tmp_path):
    folder = tmp_path / "model"
    shutil.copytree(vllm() / "model", folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps({**config, "model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig"}})
    )
    engine, runs = Engine(flags=("--trust-remote-code", "--enforce-eager"), settings=(("MODEL", str(folder)),)), []
    for number, line in enumerate(("pass", "pass", "# edited")):
        (folder / "own.py").write_text(REMOTE_CODE.format(line=line))
        runs.append(engine.serve(site, HF_MODULES_CACHE=str(tmp_path / f"modules-{number}")))

    assert [run.outcomes for run in runs] == [["miss no-entry"], ["trial trial-passed"], ["miss no-entry"]]
    assert differences(runs[2].reports[0]) == ["code.(remote code)"]
