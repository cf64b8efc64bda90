"""Which of vLLM's variables count, in our key and in its own hash."""

import sys
from types import SimpleNamespace

import pytest

from warmstart_hook.engines.vllm import compile_hash


@pytest.fixture
def envs(monkeypatch):
    declared = {"VLLM_USE_X": True, "VLLM_RAY_DP_PLACEMENT_NODE_IPS": "10.0.0.7"}
    made = SimpleNamespace(environment_variables={**declared, "VLLM_LOGGING_LEVEL": ""}, compile_factors=declared.copy)
    monkeypatch.setitem(sys.modules, "vllm.envs", made)
    return made


@pytest.mark.parametrize(
    ("name", "value", "counts"),
    [
        ("VLLM_PLUGIN_KERNEL", "marlin-v2", True),
        ("VLLM_PLUGIN_LOGITS_FUSION", "2", True),
        ("VLLM_PLUGIN_ON_HOST", "1", True),
        ("VLLM_SERVICE_HOST", "10.0.0.7", False),
        ("VLLM_DECODE_PORT_8000_TCP_PROTO", "tcp", False),
        ("VLLM_PLUGIN_API_KEY", "sesame", True),
        ("VLLM_API_KEY", "sesame", False),
        ("VLLM_BUILD_COMMIT", "abc", False),
        ("VLLM_LOGGING_LEVEL", "DEBUG", False),
    ],
)
def test_a_variable_that_vllm_does_not_declare_counts_and_its_text_is_not_stored(
    envs, monkeypatch, name, value, counts
):
    before = compile_hash.variables()
    monkeypatch.setenv(name, value)
    after = compile_hash.variables()
    assert (after != before) is counts
    assert value.isdigit() or value not in after.values()


def test_what_the_key_ignores_leaves_vllm_s_own_hash_too(envs):
    class Config(SimpleNamespace):
        def compute_hash(self):
            return repr(self.additional_config)

    config = Config(additional_config={"id": "start-7", "kernel": "fast"})
    compile_hash.stabilize(config, ["config.additional_config.id", "env.VLLM_USE_X"])
    assert config.compute_hash() == "{'kernel': 'fast'}"
    assert config.additional_config["id"] == "start-7"
    assert envs.compile_factors() == {}
