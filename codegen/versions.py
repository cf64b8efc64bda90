"""Fills the tables of the engines' pages from what the long test runs recorded in testbed/results."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from codegen.text import ROOT

PAGES = (Path("docs/vllm-versions.md"), Path("docs/sglang.md"))
_PROOFS = {"compared": "Answer compared", "answered": "Answer not compared", "warm-up": "Warm-up alone", "": "None"}


def page(path: Path) -> str:
    """The page as it is, with a new table between each pair of markers."""
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return marked.sub(lambda found: found[1] + _TABLES[found[2]]() + found[3], (ROOT / path).read_text())


def _results(table: str) -> dict[str, Any]:
    def natural(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(4), path.stem.lower())

    paths = sorted((ROOT / "testbed/results" / table).glob("*.json"), key=natural)
    return {path.stem.replace("_", " "): json.loads(path.read_text()) for path in paths}


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ("---",) * len(heading), *rows))


def _starts(result: dict[str, Any]) -> tuple[str, str, str]:
    return ", ".join(result["starts"]), _PROOFS[result["proof"]], "Yes" if result["same_answer"] else "**No**"


_STARTS = ("Three starts", "Proof", "The cold start's answer")


def _releases() -> str:
    rows = ((version, each["torch"], *_starts(each)) for version, each in _results("releases").items())
    return _table(("vLLM", "torch", *_STARTS), rows)


def _sources() -> str:
    groups: dict[tuple[str, str], list[str]] = {}
    for version, each in _results("sources").items():
        found = f"Lacks {', '.join(each['lacks'])}" if each["lacks"] else "All there"
        groups.setdefault((found, "Any number of ranks" if each["ranks_agree"] else "One rank"), []).append(version)
    rows = ((", ".join(versions), *findings) for findings, versions in groups.items())
    return _table(("vLLM", "Patch points", "FlashInfer's autotuning is shared for"), rows)


def _models() -> str:
    rows = ((kind, each["what"], *_starts(each)) for kind, each in _results("models").items())
    return _table(("Kind", "Model", *_STARTS), rows)


def _servers(table: str = "servers") -> str:
    return _table(("Server", *_STARTS), ((kind, *_starts(each)) for kind, each in _results(table).items()))


def _sglang_sources() -> str:
    groups: dict[str, list[str]] = {}
    for version, each in _results("sglang_sources").items():
        groups.setdefault("Lacks some, and runs untouched" if each["lacks"] else "All there", []).append(version)
    return _table(("SGLang", "Patch points"), ((", ".join(versions), found) for found, versions in groups.items()))


def _gpu(engine: str) -> str:
    def row(name: str, result: dict[str, Any]) -> tuple[str, ...]:
        (tokens, logprobs), *others = result["answers"]
        gap = max(abs(a - b) for _, theirs in others for a, b in zip(logprobs, theirs, strict=True))
        others_chosen = max(sum(a != b for a, b in zip(tokens, theirs, strict=True)) for theirs, _ in others)
        which = f"{len(tokens) - others_chosen} of {len(tokens)} tokens the same" if others_chosen else "Same tokens"
        return (
            name,
            f"{engine} {result[engine]}, {result['device']}",
            *_starts(result)[:2],
            f"{which}, within {gap:.4f} nats" if gap or others_chosen else "Bit for bit",
            ", ".join(f"{family} {count}" for family, count in result["families"].items()),
        )

    rows = (row(name, result) for name, result in _results("gpu").items() if engine in result)
    return _table(("Model", "On", *_STARTS, "Files shared"), rows)


def _outside() -> str:
    def files(result: dict[str, Any]) -> str:
        names = sorted({re.sub(r"(?<=-)\d+-\w+$", "*", name) for name in result["files"]})
        return ", ".join([*(f"`{name}`" for name in names), f"{result['bytecode']} files of Python's bytecode"])

    rows = ((name, files(each)) for name, each in _results("outside").items() if "SGLang" not in name)
    return _table(("Model", "Files"), rows)


_TABLES: dict[str, Callable[[], str]] = {
    "releases": _releases,
    "sources": _sources,
    "models": _models,
    "servers": _servers,
    "gpu": lambda: _gpu("vLLM"),
    "outside": _outside,
    "sglang": lambda: _servers("sglang"),
    "sglang_gpu": lambda: _gpu("SGLang"),
    "sglang_sources": _sglang_sources,
}
