"""A valid message of each type that the hook sends. Keyword arguments replace its fields."""

import time

from warmstart_hook import messages


def engine(missing=()):
    points = messages.PatchPoints(
        server=["validate_parsed_serve_args", "setup_server"],
        weights="process_weights_after_loading",
        warm_up="compile_or_warm_up_model",
        probe="serve_http",
        missing=list(missing),
    )
    return {**messages.unpatched_engine("vLLM 9.9"), "patch_points": points}


def request(**fields):
    times = {"launched_at": time.time(), "deadline": time.time() + 12}
    times |= {"server": "", "will_answer": True}
    return {
        **times,
        "factors": {"a": "b"},
        "gpus": 1,
        "engine": engine(),
        "overlap": None,
        "skip": None,
        "skip_detail": "",
        **fields,
    }


def joined(**fields):
    return {"data_parallel_rank": 0, "server": "", "differs": [], **fields}


def applied(**fields):
    return {"at": 0, "restored": False, "problem": "", "compiled_early": [], **fields}


def warmed_up(**fields):
    graphs = {"loaded": 1, "found": 0, "compiled": 0, "compiled_elsewhere": []}
    graphs |= {"asked_at": 5, "weights_seconds": 2, "graphs_seconds": 0.5}
    return {"at": 10, "wait_seconds": 0, "compile_seconds": 1, **graphs, "weights": "w", "reached": [], **fields}


def wave(*logprobs, name="a short prompt"):
    """The same question, with an answer of one token for each."""
    steps = ([{"token": "t", "top": {"t": each}, "vector": []}] for each in logprobs)
    return {"name": name, "replies": [{"question": name, "steps": each} for each in steps]}


def probe(**fields):
    return {**messages.answered([wave(-1.0)]), "at": 11, **fields}


def inspection(**fields):
    return {"at": 10, "factors": {}, "inputs": [], "has_more_code": False, "open_files": [], **fields}


def error(**fields):
    found = {"kind": "Error", "frames": ["engine:1 in run"], "message": ""}
    return {"at": 1, **found, "in_compiler": False, "out_of_memory": False, "is_fatal": True, **fields}
