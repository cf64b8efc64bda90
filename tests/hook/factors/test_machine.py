"""Which variables of the environment become factors."""

from warmstart_hook.factors import machine


def test_a_compiler_variable_counts_and_a_service_s_address_does_not(monkeypatch):
    before = machine.measure("/shared", "cpu")
    for name in ("TRITON_SERVICE_HOST", "TRITON_PORT_8000_TCP", "TRITON_CACHE_DIR", "HOSTNAME", "TRITON_F32_DEFAULT"):
        monkeypatch.setenv(name, "x")
    assert machine.measure("/shared", "cpu") == {**before, "env.TRITON_F32_DEFAULT": "x"}
