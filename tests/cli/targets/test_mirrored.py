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
KEY = entry().summary().key
LABELS = {names.KEY_START: KEY[: names.KEY_START_LENGTH]}
OURS = {"metadata": {"namespace": "team", "labels": LABELS, "annotations": {names.SUMMARY: SUMMARY}}}


def mirrored(*objects):
    def items(*_, labelSelector, **__):
        name, _, value = labelSelector.lstrip("!").partition("=")
        return (each for each in objects if each["metadata"].get("labels", {}).get(name) == (value or None))

    return Mirrored(SimpleNamespace(items=items), None, "")


def listed(*objects):
    return mirrored(*objects).summaries("")


def test_they_are_not_taken_for_an_empty_store():
    assert listed() == []
    with pytest.raises(WarmstartError, match=r"2 of the .* upgrade the chart"):
        listed(OTHER, OTHER)


def test_they_hide_no_other_entry_and_are_counted(capsys):
    assert (listed(OURS), capsys.readouterr().err) == ([entry().summary()], "")
    assert listed(OURS, OTHER) == [entry().summary()]
    assert "1 of the" in capsys.readouterr().err


def test_they_are_not_taken_for_an_unknown_key():
    assert (mirrored(OURS).summaries("f" * 12), mirrored(OURS, OTHER).summaries(KEY)) == ([], [entry().summary()])
    with pytest.raises(WarmstartError, match="upgrade the chart"):
        mirrored(OTHER).entries(KEY)


def test_a_status_of_another_shape_is_one_of_them():
    with pytest.raises(WarmstartError, match="1 of the"):
        mirrored(OURS | {"status": {"key": 1}}).entries("")
