"""A VPN gateway's route propagation. moto lacks it, so a stand-in answers EC2's three requests."""

from urllib.parse import parse_qsl

import pytest

from support.loopback import Reply
from support.templates import resource, then_failing


@pytest.fixture
def propagating(cloud, proxy):
    """Each gateway and a route table that gets its routes."""
    pairs = set()

    def rule(call):
        if call.service != "ec2":
            return proxy.forward(call)
        asked, answer = dict(parse_qsl(call.text)), "<return>true</return>"
        if call.action == "DescribeRouteTables":
            assert asked["Filter.1.Name"] == "route-table-id"
            gateways = [gateway for gateway, table in pairs if table == asked["Filter.1.Value.1"]]
            items = "".join(f"<item><gatewayId>{each}</gatewayId></item>" for each in gateways)
            table = f"<item><propagatingVgwSet>{items}</propagatingVgwSet></item>"
            answer = f"<routeTableSet>{table}</routeTableSet>"
        else:
            acts = {
                "EnableVgwRoutePropagation": pairs.add,
                "DisableVgwRoutePropagation": pairs.discard,
            }
            acts[call.action]((asked["GatewayId"], asked["RouteTableId"]))
        return Reply(200, f"<{call.action}Response>{answer}</{call.action}Response>".encode())

    proxy.rule = rule
    return pairs


def routes(*tables):
    keys = {"VpnGatewayId": "vgw-1", "RouteTableIds": tables}
    return {"Routes": resource("AWS::EC2::VPNGatewayRoutePropagation", **keys)}


def test_it_follows_its_tables_through_updates_and_a_rollback(belay, propagating):
    foreign = {("vgw-2", "a"), ("vgw-1", "z")}
    propagating |= foreign
    for tables in ["ab", "bc", "d"]:
        belay.deploy(routes(*tables))
        assert propagating == foreign | {("vgw-1", table) for table in tables}
    belay.deploy(then_failing(routes("d", "e")), code=3).says("planted failure")
    assert propagating == foreign | {("vgw-1", "d")}
    belay.destroy()
    assert propagating == foreign


def test_one_that_is_there_already_is_not_taken_over(belay, propagating):
    propagating.add(("vgw-1", "b"))
    belay.deploy(routes("a", "b"), code=1).says("already exists")
    assert propagating == {("vgw-1", "b")}
