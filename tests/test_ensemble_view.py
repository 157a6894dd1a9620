"""What any member says of the whole ensemble, in `/commands/ensemble`."""

import pytest

from harness import PRODUCT, Kind, ops, wait_for, web
from harness.load import repeating
from harness.ports import HOST

pytestmark = pytest.mark.own_behaviour

# Nobody gives up on anybody, so a fault lasts for as long as the test looks at it.
PATIENT = {"syncLimit": 500, "ringkeeper.leaderTimeoutMs": 100_000}


def seen(server, condition, headers=None):
    """The first view that meets the condition."""
    views = []

    def meets():
        views[:] = [web.fetch(server, "/commands/ensemble", headers).json()]
        return condition(views[0])

    try:
        wait_for(meets, "the view")
    except AssertionError as error:
        raise AssertionError(f"{error}; the last was {views}") from None
    return views[0]


def healthy(view):
    return view["health"] == "healthy"


def roles(view):
    return [member["role"] for member in view["members"]]


def problems(view):
    return {(problem["member"], problem["topic"]) for problem in view["problems"]}


def held(view):
    """The member and the stage that have held the oldest write for a second."""
    write = view["open_write"]
    return write and write["age_us"] >= 1_000_000 and (write["member"], write["stage"])


def test_each_member_shows_all_members_and_their_clients_across_a_change_of_leader(lab):
    ensemble = web.start_led_by_3(lab, lab.ensemble(observers=[PRODUCT] * 2))
    first, _, leader, observer, _ = ensemble.members
    for member in ensemble.members:
        view = seen(member, healthy)
        assert roles(view) == ["follower", "follower", "leader", "observer", "observer"]
        assert view["without_traffic"] == [] and view["leader"] == 3
        pages = [f"http://{HOST}:{web.port(other)}/" for other in ensemble.members]
        assert [other["page"] for other in view["members"]] == pages
        assert None not in [other["lag"] for other in view["members"]]

    leader.kill()
    view = seen(observer, lambda view: problems(view) == {(3, "down")} and view["leader"] != 3)
    assert view["summary"] == "Writes go on. Server 3 is down." and view["without_traffic"] == [3]
    assert view["members"][2]["page"] == pages[2]
    client = first.connect()
    with repeating(lambda: client.pipeline([ops.exists("/classified")] * 10)):
        view = seen(observer, lambda view: view["traffic"]["kinds"]["reads"] > 20)
        public = seen(observer, lambda view: view["load"]["kinds"]["reads"], {"Host": "other.test"})
    busiest = view["traffic"]["clients"][0]
    assert (busiest["session"], busiest["member"]) == (f"{client.session.id:#x}", 1)
    assert view["traffic"]["znodes"][0]["path"] == "/classified"
    assert public["traffic"] is None and "classified" not in str(public)

    leader.start()
    absence = seen(first, healthy)["members"][2]["absence"]
    assert absence["lost_ms_ago"] > absence["returned_ms_ago"]


def test_the_survivor_of_three_names_who_is_down_and_who_is_silent(lab):
    first, second, leader = web.start_led_by_3(lab, lab.ensemble()).members
    second.pause()
    leader.kill()
    view = seen(first, lambda view: roles(view) == ["looking", "silent", "down"])
    assert view["health"] == "unavailable"
    assert view["summary"].endswith("no other server. Server 3 is down, and server 2 is silent.")


def test_a_write_is_held_by_the_quorum_or_by_forwarding_and_not_by_the_log(lab):
    first, second, leader = web.start_led_by_3(lab, lab.ensemble(config=PATIENT)).members
    at_leader, at_follower = (member.connect(timeout_ms=120_000) for member in (leader, first))
    first.pause()
    second.pause()
    at_leader.send(ops.create("/a"))
    view = seen(leader, lambda view: held(view) and roles(view) == ["silent", "silent", "leader"])
    assert held(view) == (3, "quorum") and "lacks servers 1 and 2" in view["open_write"]["text"]
    assert view["health"] == "unavailable" and view["members"][0]["lag"] == 1
    first.resume()
    second.resume()
    assert not at_leader.receive().err
    seen(first, lambda view: healthy(view) and view["open_write"] is None)

    leader.pause()
    at_follower.send(ops.create("/b"), ops.sync())
    view = seen(second, lambda view: held(view) and roles(view)[2] == "silent")
    assert held(view) == (1, "forward") and view["health"] == "unavailable"


def test_each_side_of_a_partition_says_what_it_cannot_hear(lab):
    ensemble = lab.ensemble(config=PATIENT)
    network = lab.network(ensemble)
    first, second, leader = web.start_led_by_3(lab, ensemble).members
    network.separate([first], [leader])
    view = seen(second, lambda view: problems(view) == {(1, "cut off")})
    assert view["health"] == "degraded" and view["members"][0]["silent_ms"] >= 1000

    network.separate([first])
    assert seen(second, lambda view: problems(view) == {(1, "silent")})["health"] == "degraded"
    view = seen(first, lambda view: roles(view) == ["follower", "silent", "silent"])
    assert view["health"] == "unavailable"

    # The links are made again only because somebody looks.
    network.heal()
    network.reset([first], [second])
    assert seen(second, healthy)["without_traffic"] == []
    network.reset([first], [second])
    assert seen(first, healthy)["without_traffic"] == []


def test_a_slow_disk_is_named_with_its_member(lab, prepare_fault):
    # A write that lengthens the log ends in a flush, which the fault holds up.
    ensemble = lab.ensemble(config=PATIENT | {"preAllocSize": 1})
    switches = [prepare_fault(member, "stall", "disk-log") for member in ensemble.members]
    first, second, leader = web.start_led_by_3(lab, ensemble).members
    client = first.connect(timeout_ms=120_000)
    with repeating(lambda: client.ok(ops.set_data("/", bytes(200_000)))):
        try:
            switches[1].touch()
            slow = {(2, "stalled flush"), (3, "slow follower")}
            view = seen(first, lambda view: slow <= problems(view))
            assert view["health"] == "degraded" and view["members"][1]["lag"] > 0
            switches[0].touch()
            seen(second, lambda view: held(view) == (3, "quorum"))
            for switch in switches:
                switch.unlink(missing_ok=True)
            seen(leader, healthy)
            for switch in switches[1:]:
                switch.touch()
            view = seen(first, lambda view: held(view) == (3, "log"))
            assert "dataLogDir" in view["open_write"]["text"]
        finally:
            for switch in switches:
                switch.unlink(missing_ok=True)


def test_zookeeper_is_not_asked_for_a_report_and_the_leader_speaks_for_it(lab):
    ensemble = lab.ensemble([Kind.ZOOKEEPER, PRODUCT, PRODUCT])
    other, follower, _ = web.start_led_by_3(lab, ensemble).members
    view = seen(follower, healthy)
    assert roles(view) == ["follower", "follower", "leader"] and view["without_traffic"] == [1]
    assert view["members"][0]["lag"] == 0
    other.pause()
    seen(follower, lambda view: (1, "silent") in problems(view))
    other.resume()
    seen(follower, healthy)
    assert "short response" not in other.log()
