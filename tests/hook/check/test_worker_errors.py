"""What the hook tells the agent about an exception."""

import pytest

from warmstart_hook.check.worker_errors import describe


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


def test_an_error_is_its_root_cause_s_class_and_its_frames_with_no_source():
    code = "def fetch(password): raise KeyError(password)\ntry: fetch('sesame')\nexcept Exception: raise OSError"
    found = raised(code, "/x/engine.py")
    assert (found["kind"], found["frames"][-1]) == ("KeyError", "?:1 in fetch")
    assert [name for name, value in found.items() if "sesame" in str(value)] == ["message"]


def test_a_long_message_is_cut_but_keeps_its_end_for_the_diagnosis():
    message = raised("raise OSError('1234567890' * 100_000 + 'cannot find')", "/x/engine.py")["message"]
    assert len(message) <= 8000
    assert "cannot find" in message
