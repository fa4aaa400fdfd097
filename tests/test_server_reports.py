"""What a server tells its operator."""

import json
import re

from support.api import Api
from support.loopback import Request
from support.templates import parameter


def test_throttles_and_outcomes_are_counted_and_the_log_is_json(belay, cloud, proxy):
    def rule(call):
        if call.action != "PutParameter":
            return proxy.forward(call)
        proxy.mend()
        return call.throttled()

    proxy.rule = rule
    api = Api(belay, "--no-auth", "--log-format", "json")
    api.create({"P": parameter("/p")})
    api.run.await_saying('"outcome"')
    text = Request("GET", "/metrics").send(api.port).body.decode()
    assert re.search("^belay_throttles_total 1$", text, re.M), text
    assert 'belay_operations_total{operation="create",outcome="succeeded"} 1' in text
    lines = [json.loads(line) for line in api.run.err.read_text().splitlines()]
    [ended] = [line for line in lines if line["message"] == "ended"]
    assert (ended["outcome"], ended["span"]["stack"]) == ("succeeded", "app")
