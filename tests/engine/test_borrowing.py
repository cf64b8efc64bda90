"""A new key takes another key's kernels."""

import pytest

from tests.support.runs import PROGRAM, stages

pytestmark = pytest.mark.slow

# Loads the kernel that all models share, or compiles it, and says what else it finds.
COMMON = """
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
    site.validate_program(during=COMMON, MODEL="a")
    lender = site.entry().key
    run = site.program(during=COMMON, MODEL="b")
    assert (run.outcomes, run.reports[0]["lender"]) == (["miss no-entry"], lender)
    assert f"it borrowed 2 files of Triton from {lender[:12]}" in run.reports[0]["message"]
    assert "finds ['kernel.cubin', 'kernel.cubin', 'kernel.cubin']" in run.log
    assert "compiles the common kernel" not in run.log

    trial = site.program(during=COMMON, MODEL="b")
    assert trial.outcomes == ["trial trial-passed"]
    assert "finds ['kernel.cubin', 'kernel.cubin']" in trial.log


def test_a_failure_counts_against_the_borrowing_and_never_the_lender(site):
    site.validate_program(during=COMMON, MODEL="a")
    before = site.record()
    run = site.start(PROGRAM, stages({"during": COMMON, "MODEL": "b", "BREAKS": 1}), flags=["--retry"])
    assert (run.wait(), run.outcomes) == (0, ["failed warm-crash", "miss cold-retry"])
    assert before in [entry.record for entry in site.entries()]


def test_with_borrowing_off_a_new_key_compiles_all(site):
    site.set_policy(borrowKernels=False)
    site.validate_program(during=COMMON, MODEL="a")
    assert "compiles the common kernel" in site.program(during=COMMON, MODEL="b").log


@pytest.mark.parametrize("links", [3, pytest.param(50, marks=pytest.mark.thorough)])
def test_a_chain_of_borrowings_does_not_grow(site, links):
    site.validate_program(during=COMMON, MODEL="0")
    for link in range(1, links + 1):
        lender = site.entry().key
        assert site.program(during=COMMON, MODEL=link).reports[0]["lender"] == lender
        assert site.program(during=COMMON, MODEL=link).outcomes == ["trial trial-passed"]
        site.registry.store.delete(site.scope.record(lender))
        assert site.record().validated.files == 2
