"""The registry's errors, as the gateway sends them and the agent receives them."""

import pytest

from tests.support.proxy import Handler, Loopback
from warmstart import errors
from warmstart_agent.gateway.client import GatewayClient
from warmstart_operator.gateway.api import error_response

KINDS = ("Store", "UnsafeStore", "Gateway", "Damage", "Untrusted", "Limit", "NewerFormat", "Refused")


class Failing(Handler):
    def do_POST(self):
        self.body()
        self.answer(*error_response(self.server.error))


@pytest.mark.parametrize("kind", [getattr(errors, f"{name}Error") for name in KINDS])
def test_an_error_keeps_its_type_and_text_across_the_gateway(tmp_path, kind):
    (tmp_path / "token").write_text("token")
    with Loopback(Failing) as server, pytest.raises(kind, match=r"^the cause$"):
        server.error = kind("the cause")
        GatewayClient(server.url, "", tmp_path / "token").prefetch()
