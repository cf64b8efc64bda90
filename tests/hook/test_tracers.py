"""Real tracers, each with a `sitecustomize` of its own, before the hook's or behind it."""

import pytest

from harness.runs import ROOT
from harness.tools import DEV, free_port, missing

pytestmark = [pytest.mark.slow, pytest.mark.tools]
HOME = DEV / "tracers"
SERVE = ROOT / "harness/programs/toy_server"
# The engine's package lies behind the hook on the path, as an installed one does.
RUN_SERVER = [
    "-c",
    f"import runpy, sys; print('traced', sys.argv[1] in sys.modules)\n"
    f"runpy.run_path('{SERVE}/serve.py', None, '__main__')",
]
DATADOG = "ddtrace.bootstrap.preload"
BEHIND = ["sh", "-c", f'PYTHONPATH=$PYTHONPATH:$(echo {HOME}/lib/*/site-packages/ddtrace/bootstrap) exec "$@"', "sh"]


@pytest.mark.parametrize(
    ("launcher", "module"),
    [
        ([HOME / "bin/opentelemetry-instrument"], "opentelemetry.instrumentation.auto_instrumentation"),
        ([HOME / "bin/ddtrace-run"], DATADOG),
        (BEHIND, DATADOG),
    ],
    ids=["OpenTelemetry in front", "Datadog in front", "Datadog behind"],
)
def test_the_tracer_runs_and_so_does_the_hook(site, launcher, module):
    if not (DEV / "tracers.done").exists():
        missing("ddtrace and OpenTelemetry")
    quiet = {f"OTEL_{kind}_EXPORTER": "none" for kind in ("TRACES", "METRICS", "LOGS")}
    quiet |= {"DD_INSTRUMENTATION_TELEMETRY_ENABLED": "0", "DD_REMOTE_CONFIGURATION_ENABLED": "0"}
    quiet |= {"DD_CRASHTRACKING_ENABLED": "0", "DD_TRACE_AGENT_URL": f"http://127.0.0.1:{free_port()}"}
    for expected in ("miss no-entry", "trial trial-passed"):
        run = site.start(
            [*launcher, HOME / "bin/python", "-u", *RUN_SERVER, module], {**quiet, "PYTHONPATH": str(SERVE)}
        )
        run.report(), run.stop()
        assert (run.outcomes, "traced True" in run.log, "Error" in run.log) == ([expected], True, False), run.log
