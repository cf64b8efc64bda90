import pytest
from click.testing import CliRunner

from tests.core.world import World
from warmstart_cli.main import warmstart as group
from warmstart_cli.targets import local


@pytest.fixture
def warmstart(tmp_path, monkeypatch):
    """Runs a command in a folder of its own, checks its exit code, and lets no traceback pass."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WARMSTART_STORE", str(tmp_path / "store"))

    def run(*arguments, code=0, stdin=None):
        result = CliRunner().invoke(group, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def world(warmstart, tmp_path):
    found = World(tmp_path / "store")
    found.keyring = local.keyring()
    found.configure()
    return found
