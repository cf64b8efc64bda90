"""Which variables of the environment become factors."""

from warmstart_hook.identify import machine


def test_a_compiler_variable_counts_and_a_service_s_address_does_not(monkeypatch):
    before = machine.measure("/shared", "cpu")
    for name in ("TRITON_SERVICE_HOST", "TRITON_PORT_8000_TCP", "TRITON_CACHE_DIR", "HOSTNAME", "TRITON_F32_DEFAULT"):
        monkeypatch.setenv(name, "8")
    monkeypatch.setenv("TRITON_ON_HOST", "1")
    assert machine.measure("/shared", "cpu") == {**before, "env.TRITON_F32_DEFAULT": "8", "env.TRITON_ON_HOST": "1"}


def test_a_plugin_s_variable_counts_unless_it_says_where_the_pod_runs_and_so_does_one_that_the_user_lists(monkeypatch):
    for name in ("ACME_MODE", "ACME_HOST", "LOCAL_RANK", "MINE_A", "OTHER"):
        monkeypatch.setenv(name, "some text")
    monkeypatch.setenv("WARMSTART_KEY_VARIABLES", "MINE_*, UNSET")
    found = machine.more_variables({"ACME_MODE", "ACME_HOST", "LOCAL_RANK"})
    assert {name: value[:7] for name, value in found.items()} == {"env.ACME_MODE": "sha256:", "env.MINE_A": "sha256:"}


def test_only_the_running_engine_s_own_variables_are_left_to_its_adapter(monkeypatch):
    names = {"VLLM_FUSE", "SGLANG_FUSE"}
    for name in names:
        monkeypatch.setenv(name, "1")
    found = [set(machine.more_variables(names, engine)) for engine in ("vllm", "sglang", "")]
    assert found == [{"env.SGLANG_FUSE"}, {"env.VLLM_FUSE"}, {"env.SGLANG_FUSE", "env.VLLM_FUSE"}]
