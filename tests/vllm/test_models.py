"""The kinds of model that people serve, on vLLM's last build for the CPU. `make test-models` runs all of them."""

import io
import json
import math
import shutil
import struct
import subprocess
import wave

import pytest

from harness.engines import Engine, assert_shared, copy_with_damage
from harness.tools import model, vllm
from tests.support.results import record_starts

pytestmark = [pytest.mark.vllm, pytest.mark.models]


def chat(served):
    question = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 12}
    answer = served.post("/v1/chat/completions", json={**question, "temperature": 0, "logprobs": True})["choices"][0]
    assert "Paris" in answer["message"]["content"]
    return answer["message"]["content"], answer["logprobs"]


def embed(served):
    return served.post("/v1/embeddings", json={"input": "Once upon a time"})["data"][0]["embedding"], None


def transcribe(served):
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(b"".join(struct.pack("<h", int(9000 * math.sin(at * at / 1e5))) for at in range(16000)))
    fields = {"file": ("rising.wav", sound.getvalue()), "language": "en", "max_completion_tokens": "8"}
    return served.post("/v1/audio/transcriptions", fields={**fields, "temperature": "0"})["text"], None


def with_adapter(served):
    tuned = served.ask(model="tuned")
    assert tuned != served.ask()
    return tuned


def serving(name, *flags, **options):
    return Engine(flags=flags, settings=(("MODEL", str(model(name))),), **options)


NGRAM = json.dumps({"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2})
SPEECH = ("--max-num-batched-tokens", "1500", "--max-num-seqs", "1")
# Each kind's engine, and how far its trial can be checked.
KINDS = {
    "Chat": ("SmolLM2-135M-Instruct", lambda: serving("chat", ask=chat), "compared"),
    "Mixture of experts": ("A tiny Qwen3-MoE", lambda: serving("experts"), "compared"),
    "Embedding": ("all-MiniLM-L6-v2", lambda: serving("embedding", ask=embed), "compared"),
    "Speech": ("whisper-tiny", lambda: serving("speech", *SPEECH, ask=transcribe), "warm-up"),
    "LoRA": (
        "The tiny Llama and an adapter, eager as vLLM has it on the CPU",
        lambda: Engine(
            flags=("--enforce-eager", "--enable-lora", "--lora-modules", f"tuned={model('lora')}"), ask=with_adapter
        ),
        "compared",
    ),
    "Speculative decoding": (
        "The tiny Llama, n-grams",
        lambda: Engine(flags=("--speculative-config", NGRAM)),
        "compared",
    ),
    "Transformers backend": ("The tiny Llama", lambda: Engine(flags=("--model-impl", "transformers")), "compared"),
    "Eager": ("The tiny Llama, `--enforce-eager`", lambda: Engine(flags=("--enforce-eager",)), "compared"),
    "AWQ": ("The tiny Llama in 4 bits", lambda: serving("awq"), "compared"),
    "GPTQ": ("The tiny Llama in 4 bits", lambda: serving("gptq"), "compared"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_hits_with_the_cold_start_s_answer(site, kind):
    what, engine, proof = KINDS[kind]
    runs = [engine().serve(site) for _ in range(3)]
    record_starts("models", kind, runs, what=what)
    assert_shared(*runs, proof=proof)


@pytest.mark.parametrize("method", ["awq", "gptq"])
def test_a_quantised_checkpoint_s_key_repeats_in_processes_that_order_sets_differently(site, method):
    site.set_policy(mode="Observe")
    first, second = (serving(method).first_report(site, PYTHONHASHSEED=seed) for seed in "12")
    assert (first["reason"], first["key"]) == ("observe-only", second["key"])


TUNE = """
import sys, torch
from safetensors.torch import load_file, save_file
weights = load_file(sys.argv[1])
torch.manual_seed(1)
exec(sys.argv[2])
save_file(weights, sys.argv[1], {"format": "pt"})
"""
FINE_TUNES = (
    # As a merged adapter. On the CPU these weights are gone from the model once its kernels have packed them.
    "for name, each in weights.items(): each += ('q_proj' in name or 'v_proj' in name) * torch.randn_like(each) / 5",
    # The same values in other places, and none in the first row.
    "weights['lm_head.weight'][1:] = weights['lm_head.weight'][1:].flip(0)",
)


def test_a_fine_tune_at_the_same_path_validates_nothing_by_itself_and_is_never_ended(site, tmp_path):
    folder = tmp_path / "model"
    shutil.copytree(vllm() / "model", folder)
    engine = Engine(settings=(("MODEL", str(folder)),))

    def serve(change):
        shutil.copy(vllm() / "model/model.safetensors", folder)
        subprocess.run([vllm() / "bin/python", "-c", TUNE, folder / "model.safetensors", change], check=True)
        return engine.serve(site)

    base, first, again, other = engine.serve(site), *map(serve, (FINE_TUNES[0], *FINE_TUNES))

    assert [run.outcomes for run in (first, again, other)] == [
        ["miss no-reference"],
        ["trial trial-passed"],
        ["hit validated"],
    ]
    assert [run.reports[0]["proof"] for run in (again, other)] == ["compared", "answered"]
    assert base.answer[0] != first.answer[0] == again.answer[0] != other.answer[0]


def test_twenty_good_trials_in_a_row_raise_no_false_alarm(site, tmp_path):
    """Real weights in bfloat16, with batches whose make-up differs from run to run."""
    engine = serving("chat", "--max-num-seqs", "16")
    assert [engine.serve(site).outcomes for _ in range(2)] == [["miss no-entry"], ["trial trial-passed"]]
    seen = []
    for number in range(19):
        with copy_with_damage(site, site.entry().key, tmp_path / str(number)) as fresh:
            report = engine.first_report(fresh)
        seen.append((report["reason"], report["proof"]))
    assert seen == 19 * [("trial-passed", "compared")]
