"""A new key takes another key's kernels."""

import pytest

from harness.runs import PROGRAM, stages

pytestmark = pytest.mark.slow

# Loads the kernel that all batch sizes share, or compiles it, and says what else it finds.
COMMON = """
own = kernel.parent.with_name(f"batch{os.environ['BATCH']}") / "kernel.cubin"
own.parent.mkdir(exist_ok=True), own.exists() or own.write_text("code"), own.read_text()
triton, graphs = Path(os.environ["TRITON_CACHE_DIR"]), Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
common = triton / "common/kernel.cubin"
say(f"finds {sorted(path.name for top in (triton, graphs) for path in top.rglob('*') if path.is_file())}")
if common.exists():
    assert common.read_text() and not os.environ.get("BREAKS")
else:
    say("compiles the common kernel")
    for path in (common, common.with_name("k.autotune.json"), graphs / "fxgraph/graph"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("code")
"""


def test_a_new_key_borrows_kernels_but_no_graphs_or_tuning_and_says_from_whom(site):
    site.validate_program(during=COMMON, BATCH=1)
    lender = site.entry().key
    run = site.program(during=COMMON, BATCH=2)
    assert (run.outcomes, run.reports[0]["lender"]) == (["miss no-entry"], lender)
    assert f"it borrowed 3 files of Triton from {lender[:12]}" in run.reports[0]["message"]
    assert "finds ['kernel.cubin', 'kernel.cubin', 'kernel.cubin', 'kernel.cubin']" in run.log
    assert "compiles the common kernel" not in run.log

    trial = site.program(during=COMMON, BATCH=2)
    assert trial.outcomes == ["trial trial-passed"]
    assert "finds ['kernel.cubin', 'kernel.cubin', 'kernel.cubin']" in trial.log


def test_a_failure_counts_against_the_borrowing_and_never_the_lender(site):
    site.validate_program(during=COMMON, BATCH=1)
    before = site.record()
    run = site.start(PROGRAM, stages({"during": COMMON, "BATCH": 2, "BREAKS": 1}), flags=["--retry"])
    assert (run.wait(), run.outcomes) == (0, ["failed warm-crash", "miss cold-retry"])
    assert before in [entry.record for entry in site.entries()]


def test_with_borrowing_off_a_new_key_compiles_all(site):
    site.set_policy(borrowKernels=False)
    site.validate_program(during=COMMON, BATCH=1)
    assert "compiles the common kernel" in site.program(during=COMMON, BATCH=2).log


@pytest.mark.thorough
def test_a_chain_of_borrowings_does_not_grow(site):
    site.validate_program(during=COMMON, BATCH=0)
    for link in range(1, 4):
        assert site.program(during=COMMON, BATCH=link).reports[0]["lender"]
        assert site.program(during=COMMON, BATCH=link).outcomes == ["trial trial-passed"]
    assert [entry.record.validated.files for entry in site.entries() if entry.record.validated.build.lenders] == [3] * 3


def test_only_a_library_that_names_its_kernels_by_their_inputs_lends_them(site):
    build = """
for variable in ("TORCH_EXTENSIONS_DIR", "TILELANG_CACHE_DIR", "CUDA_CACHE_PATH", "TRITON_CACHE_DIR"):
    path = Path(os.environ[variable], "op/op.so")
    say(f"finds {variable}") if path.exists() else (path.parent.mkdir(exist_ok=True), path.write_text("code"))
"""
    site.validate_program(during=build, BATCH=1)
    found = [line for line in site.program(during=build, BATCH=2).log.splitlines() if line.startswith("finds")]
    assert found == ["finds TRITON_CACHE_DIR"]


def test_a_lender_whose_lazily_loaded_code_differs_lends_nothing(site, tmp_path):
    lazy = {"during": "import library\n" + COMMON, "PYTHONPATH": tmp_path / "packages"}
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages/library.py").write_text("# old")
    site.validate_program(**lazy, BATCH=1)
    assert site.program(**lazy, BATCH=2).reports[0]["lender"]
    (tmp_path / "packages/library.py").write_text("# patched")
    assert not site.program(**lazy, BATCH=3).reports[0]["lender"]


def test_a_borrower_that_answers_otherwise_publishes_nothing_and_the_next_start_is_truly_cold(site):
    site.validate_program(during=COMMON, BATCH=1)
    runs = [site.program(during=COMMON, BATCH=2, answer="answer = -5.0") for _ in range(3)]
    assert [(run.outcomes, bool(run.reports[0]["lender"])) for run in runs] == [
        (["miss no-entry"], True),
        (["miss no-entry"], False),
        (["trial trial-passed"], False),
    ]


@pytest.mark.thorough
def test_a_lender_s_quarantine_reaches_the_borrower_of_its_borrower(site):
    site.validate_program(during=COMMON, BATCH=1)
    first = site.entry().key
    for batch in (2, 3):
        site.validate_program(during=COMMON, BATCH=batch)
    assert site.command("quarantine", first).returncode == 0
    assert "compiles the common kernel" in site.program(during=COMMON, BATCH=3).log
