"""Known failures and their remedies. They explain an error; they never decide a quarantine."""

from dataclasses import dataclass

_VLLM = "https://github.com/vllm-project/vllm/issues/"


@dataclass(frozen=True)
class Diagnosis:
    """A known error's text, with the remedy and where it was reported."""

    # It stands for the error in the store, which holds no error's text.
    name: str
    error_text: str
    advice: str
    source: str


DIAGNOSES = (
    Diagnosis(
        "auto-functionalized",
        "auto_functionalized was not removed",
        "Inductor left a custom operator that it cannot lower; reported for DeepSeek-V4 on L20 and RTX PRO 6000. "
        "Check that this vLLM release supports the model on this GPU.",
        _VLLM + "42949",
    ),
    Diagnosis(
        "tensor-box",
        "AssertionError: (TensorBox(StorageBox(",
        "Known with the deepep_high_throughput all2all backend on torch 2.8. "
        "Use another all2all backend, or --enforce-eager.",
        _VLLM + "24797",
    ),
    Diagnosis(
        "raw-stream",
        "name 'get_raw_stream' is not defined",
        "Known with compile_sizes on torch 2.9. Use torch 2.10, or drop compile_sizes.",
        _VLLM + "30905",
    ),
    Diagnosis(
        "increment-version",
        "increment_version expects each element of the iterable to be a tensor",
        "Known when vLLM 0.10.2 reloads graphs split for deepep_high_throughput. vLLM 0.11 avoids that split.",
        _VLLM + "24915",
    ),
    Diagnosis(
        "libcuda-link",
        "cannot find -l:libcuda.so.1",
        "Triton cannot link its helper. Add the folder of libcuda.so.1 to LIBRARY_PATH.",
        "https://github.com/llm-d/llm-d/issues/1063",
    ),
)


def diagnose(message: str) -> str:
    """The line that names an error's diagnosis in a stored trace, or an empty string."""
    return next((_line(row) for row in DIAGNOSES if row.error_text in message), "")


def advice_for(trace: str) -> str:
    lines = trace.splitlines()
    return next((f"{row.advice} See {row.source}" for row in DIAGNOSES if _line(row) in lines), "")


def _line(row: Diagnosis) -> str:
    return f"diagnosis: {row.name}"
