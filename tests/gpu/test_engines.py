"""vLLM and SGLang on a real GPU. Settings: harness/gpu_engines.py. With `-n 4` all run side by side."""

import os
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from harness.engines import COMPILING, Engine, agree, assert_shared, copy_with_damage
from harness.gpu_engines import MODELS, SERVERS, SGLANG_MODELS, TOLERANCE, gpu_engine, versions
from harness.runs import SCOPE, Site
from tests.gpu import traffic
from tests.gpu.cutting_engine import cut_kernels
from tests.support.results import record, record_starts
from warmstart.archive import manifest as manifests
from warmstart_hook.cache.families import KERNEL_SUFFIXES, family_of

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(2400)]
# What FlashInfer's autotuner logs for each operator that it has no result for.
TUNING = "[AutoTuner]: Tuning"


@dataclass
class Clients:
    # For each wave after the hit, its seconds and those of its repeat.
    waves: dict
    kernels: list
    log: str


@dataclass
class Shared:
    name: str
    engine: Engine
    site: Site
    # The hit's log ends where its clients come.
    runs: list
    outside: list
    # The kernels that the trial and the hit had compiled when they were ready.
    added: list
    clients: Clients


def written_outside(site, since, tests):
    """The files that are left of a start, anywhere but in the tests' own folders. Those in its home count."""
    [home] = site.folder.glob("home-*")
    search = ["find", "/", "/dev/shm", "-xdev", "-path", tests, "-prune", "-o", "-type", "f", "-newer", since, "-print"]
    found = subprocess.run(search, capture_output=True, text=True).stdout.splitlines()
    found += [f"~/{path.relative_to(home)}" for path in home.rglob("*") if path.is_file()]
    return sorted(set(found))


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in (*MODELS, *SERVERS, *SGLANG_MODELS)],
)
def shared(request, tmp_path_factory):
    facts, folder = versions(request.param), tmp_path_factory.mktemp("engine")
    engine = gpu_engine(request.param, folder / "model")
    tests = tmp_path_factory.getbasetemp()
    with Site(folder / "site") as site:
        (folder / "began").touch()
        when_ready, met = [], []

        def look(served):
            served.await_health()  # The port opens after the report.
            when_ready.append(kernels_in(site))
            return served.ask()

        def meet_clients(served):
            answer, logged = look(served), len(served.run.log)
            waves = traffic.first_and_repeat(served, has_adapter="LoRA" in request.param)
            met.extend([logged, Clients(waves, sorted(kernels_in(site) - when_ready[-1]), served.run.log[logged:])])
            return answer

        miss = replace(engine, ask=look).serve(site)
        outside = written_outside(
            site, folder / "began", tests.parent if "PYTEST_XDIST_WORKER" in os.environ else tests
        )
        trial, hit = (replace(engine, ask=ask).serve(site) for ask in (look, meet_clients))
        logged, clients = met
        runs = [miss, trial, replace(hit, log=hit.log[:logged])]
        added = sorted((when_ready[1] | when_ready[2]) - when_ready[0])
        reports = (f"{run.reports[0]['message']} {run.reports[0]['timings']}" for run in runs)
        print(request.param, *reports, added, clients.waves, clients.kernels, sep="\n")
        name = request.param + " with FlashInfer" * ({"FlashInfer", "vLLM"} <= facts.keys())
        found = {"families": families(site), "answers": [run.answer for run in runs], "added": added}
        found |= {"compiled": clients.kernels, "graphs": clients.log.count(COMPILING), "waves": clients.waves}
        record_starts("gpu", name, runs, **facts, **found)
        yield Shared(name, engine, site, runs, outside, added, clients)


def kernels_in(site):
    cache = site.workdir / "shared/cache"
    return {str(path.relative_to(cache)) for path in cache.rglob("*") if path.name.endswith(KERNEL_SUFFIXES)}


def families(site):
    """How many files of each the newest generation has."""
    entry = site.entry()
    generation = entry.record.live()[-1]
    blobs = site.registry.blobs(SCOPE, entry.key, generation.id)
    files = manifests.load(blobs, generation.build.manifest, site.registry.policy.limits).files
    names = [family_of(file.path).name for file in files]
    return {name: names.count(name) for name in sorted(set(names))}


def compiled_by(run):
    """What its report says that it compiled, with "3 files of Triton" cut down to the family."""
    phrases = run.reports[0]["message"].partition("it compiled ")[2].partition(".")[0]
    return {phrase.rpartition(" of ")[2] for phrase in phrases.split(", ") if phrase}


def is_written_by_hand(kernel):
    """Whether it is Triton's, and not from Inductor. SGLang's have variants, by how requests fall into batches."""
    return family_of(kernel).name == "Triton" and not Path(kernel).name.startswith("triton_")


def test_a_miss_a_trial_and_a_hit_give_the_same_answer(shared):
    if model := SGLANG_MODELS.get(shared.name):
        expected = {"SGLang's JIT", *model.families}
        assert set().union(*map(compiled_by, shared.runs[1:])) <= {"Triton"}
        assert all(map(is_written_by_hand, shared.added)), shared.added
    else:
        expected = {"torch.compile", *["DeepGEMM"] * (shared.name == "FP8")}
    assert_shared(*shared.runs, tolerance=TOLERANCE)
    assert set(families(shared.site)) >= {"Triton", *expected}
    if "FlashInfer autotuning" in expected:
        assert [TUNING in run.log for run in shared.runs] == [True, False, False]


def test_a_hit_s_first_clients_meet_no_compiler(shared):
    """In SGLang they may meet Triton, and Inductor for the sampler, whose graphs depend on the first batch it sees."""
    clients = shared.clients
    assert clients.waves.keys() == traffic.WAVES.keys()
    if shared.name in SGLANG_MODELS:
        assert {family_of(path).name for path in clients.kernels} <= {"Triton"}
        sources = set(re.findall(r"# File: \S+/sglang/(\S+):", clients.log))
        assert all("sampl" in source for source in sources), sources
    else:
        assert (clients.kernels, COMPILING in clients.log) == ([], False)


def test_the_cold_start_leaves_no_kernel_outside_the_shared_folder(shared):
    bytecode = [path for path in shared.outside if Path(path).parent.name == "__pycache__"]
    others = [path for path in shared.outside if path not in bytecode]
    record("outside", shared.name, files=sorted(set(others)), bytecode=len(bytecode))
    print(*others, sep="\n")
    assert not [path for path in others if path.endswith((*KERNEL_SUFFIXES, ".ptx"))]


def test_cut_cubins_cost_one_start_and_are_replaced(shared, tmp_path):
    with copy_with_damage(shared.site, shared.site.entry().key, tmp_path, cut_kernels) as site:
        damaged = site.record().candidate.id

        victim = shared.engine.serve(site, starts=2)

        assert victim.outcomes == ["failed warm-crash", "miss cold-retry"]
        error = victim.reports[0]["error"].partition("\n")[0]
        assert site.evidence() == ["published", "strike", "quarantined", "published"]
        healed = shared.engine.serve(site)
        record("healing", shared.name, starts=[*victim.outcomes, *healed.outcomes], error=error)
        assert healed.outcomes == ["trial trial-passed"]
        assert agree([shared.runs[0].answer, victim.answer, healed.answer], TOLERANCE)
        assert site.record().validated.id != damaged
