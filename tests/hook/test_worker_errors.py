"""What the hook tells the agent about an exception."""

import pytest

from warmstart_hook.worker_errors import describe


class OutOfMemoryError(RuntimeError):
    """Named as torch's is."""


def raised(code, file):
    with pytest.raises(Exception) as caught:
        exec(compile(code, file, "exec"), {"OutOfMemoryError": OutOfMemoryError})
    return describe(caught.value)


@pytest.mark.parametrize(
    ("file", "in_compiler"),
    [("/x/torch/_inductor/graph.py", True), ("/x/vllm/compilation/backends.py", True), ("/x/vllm/config.py", False)],
)
def test_where_it_was_raised_counts_and_a_path_in_its_text_does_not(file, in_compiler):
    assert raised("raise OSError('no /models/triton/ folder')", file)["in_compiler"] is in_compiler


@pytest.mark.parametrize(
    ("code", "out_of_memory"),
    [
        ("raise OutOfMemoryError", True),
        ("try: raise OutOfMemoryError\nexcept Exception: raise RuntimeError('Inductor failed') from None", True),
        ("raise NameError('OutOfMemoryError is not defined')", False),
    ],
)
def test_running_out_of_memory_is_known_by_the_type_even_when_wrapped(code, out_of_memory):
    assert raised(code, "/x/engine.py")["out_of_memory"] is out_of_memory


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("login failed for plainwords", "login failed for $WANDB_KEY"),
        ("bad header 'Authorization': 'Bearer abc.def.ghi'", "bad header 'Authorization': '***'"),
        ("401 with pwd=hunter-two", "401 with pwd=***"),
        ("no access for a8Fk29dLq0Zx71mNp4Rt", "no access for ***"),
        (
            "no file /cache/a8fk29dlq0zx71mnp4rt/k.so in /usr/lib",
            "no file /cache/a8fk29dlq0zx71mnp4rt/k.so in /usr/lib",
        ),
        ("triton_poi_fused_add_mul_12 has no key: weight", "triton_poi_fused_add_mul_12 has no key: weight"),
    ],
)
def test_an_error_s_text_loses_secrets_of_any_name_and_keeps_what_explains_it(monkeypatch, text, shown):
    monkeypatch.setenv("WANDB_KEY", "plainwords")
    monkeypatch.setenv("LIBRARIES", "/usr/lib")
    assert raised(f"raise OSError({text!r})", "/x/engine.py")["trace"].partition("\n")[0] == f"OSError: {shown}"
