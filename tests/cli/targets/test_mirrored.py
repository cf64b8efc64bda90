"""Entries that another release's controller has mirrored, from a stand-in for the API server."""

from types import SimpleNamespace

import msgspec
import pytest

from tests.support.measures import entry
from warmstart.errors import WarmstartError
from warmstart_cli.targets.mirrored import Mirrored
from warmstart_operator.api import names
from warmstart_operator.api.crds import Listed

OTHER = {"metadata": {"namespace": "team"}}
SUMMARY = msgspec.json.encode(Listed(entry().summary(), "default", "store", writes=True)).decode()
OURS = {"metadata": {"namespace": "team", "annotations": {names.SUMMARY: SUMMARY}}}


def listed(*objects):
    return Mirrored(SimpleNamespace(items=lambda *_, **__: iter(objects)), None, "").summaries("")


def test_they_are_not_taken_for_an_empty_store():
    assert listed() == []
    with pytest.raises(WarmstartError, match=r"2 of the .* upgrade the chart"):
        listed(OTHER, OTHER)


def test_they_hide_no_other_entry_and_are_counted(capsys):
    assert (listed(OURS), capsys.readouterr().err) == ([entry().summary()], "")
    assert listed(OURS, OTHER) == [entry().summary()]
    assert "1 of the" in capsys.readouterr().err
