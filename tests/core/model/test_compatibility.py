import msgspec
import pytest

from warmstart.model.compatibility import CAPABILITIES, downgrade, is_understood
from warmstart.model.messages import Grant, Report, Suspect
from warmstart.reasons import Outcome, Reason


def test_a_reason_of_a_newer_release_is_decoded_and_explained():
    grant = msgspec.json.decode(b'{"key": "", "reason": "borrowed-kernels"}', type=Grant)
    assert "`borrowed-kernels`" in grant.reason.sentence()
    assert msgspec.to_builtins(grant)["reason"] == "borrowed-kernels"
    assert not is_understood(grant) and "borrowed-kernels" not in list(Reason)


@pytest.mark.parametrize("value", ["", "Two words", "x" * 64, "line\n", 7])
def test_what_no_release_could_call_a_reason_is_rejected(value):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"key": "", "reason": value}, Grant)


def test_a_new_reason_goes_only_to_a_peer_that_lists_it():
    grant = Grant("", Reason.NEWER_FORMAT, "the detail")
    assert downgrade(grant, CAPABILITIES) == grant and is_understood(grant)
    assert downgrade(grant) == downgrade(grant, ["reason:another"]) == Grant("", Reason.STORE_UNAVAILABLE, "the detail")


def test_an_unknown_value_at_any_depth_becomes_a_neutral_one():
    def report(outcome, reason):
        return Report("0" * 16, outcome, Reason.COLD_RETRY, suspect=Suspect("1" * 16, "2" * 64, "3" * 16, reason))

    assert downgrade(report(Outcome("lent"), Reason("warm-leak"))) == report(Outcome.SKIPPED, Reason.AGENT_ERROR)
