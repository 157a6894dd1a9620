"""The status page, in a browser. Each test leaves a screenshot in its folder."""

import pytest

from harness import ops, wait_for, web
from harness.browser import OTHER_NAME, Browser
from harness.load import repeating
from harness.ports import HOST

pytestmark = pytest.mark.own_behaviour

HOSTILE = {
    "/<img src=x onerror=alert(1)>": None,
    "/<script>alert(1)</script>": None,
    "/\"'><svg onload=alert(1)>&amp;${7*7}": None,
    "/" + "wide" * 50: None,
    "/turned\u202eabc\u2028": "/turned\\u{202e}abc\\u{2028}",
}


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def browser(chromium, tmp_path):
    chromium.resize(1280, 900)
    yield chromium
    chromium.screenshot(tmp_path / "page.png")
    chromium.call("Page.navigate", url="about:blank")
    chromium.evaluate("0")
    chromium.events.clear()


def visit(browser, server, host=HOST):
    url = f"http://{host}:{web.port(server)}/"
    browser.call("Page.navigate", url=url)
    wait_for(lambda: browser.texts("#role .badge"), "the first figures")
    return url


def test_hostile_paths_stay_text_and_no_data_is_shown(lab, browser):
    server = web.enable(lab, lab.server()).start()
    client = server.connect()
    client.ok(ops.create("/<script>alert(1)<", b"classified"))
    paths = [path + "/leaf" for path in HOSTILE]
    client.all_ok(ops.create(path, b"classified") for path in [*HOSTILE, *paths])
    shown = {text or path for path, text in HOSTILE.items()}
    with repeating(lambda: client.all_ok(map(ops.get_data, paths))):
        url = visit(browser, server)
        wait_for(lambda: shown <= set(browser.texts("#subtrees bdi")), "the paths")
        assert f"{client.session.id:#x}" in browser.texts("#clients bdi")[0]
        assert b"classified" not in web.fetch(server, "/status/figures").body
    wait_for(lambda: any("autopurge" in text for text in browser.texts("#advice li")), "advice")

    assert "classified" not in browser.texts("html")[0]
    assert browser.texts("main img, main script, table svg") == []
    for width in (400, 1280):
        browser.resize(width, 900)
        assert browser.evaluate("document.documentElement.scrollWidth") == width
    for trouble in ("Page.javascriptDialogOpening", "Runtime.exceptionThrown", "Log.entryAdded"):
        assert browser.seen(trouble) == []
    fetched = {sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")}
    assert url in fetched and all(address.startswith(url) for address in fetched)


def test_a_caller_who_may_not_list_is_told_what_is_hidden(lab, browser):
    server = web.enable(lab, lab.server()).start()
    client = server.connect()
    client.all_ok([ops.create("/classified"), ops.create("/classified/leaf")])
    # A name that the server does not know counts as another machine's.
    with repeating(lambda: client.ok(ops.get_data("/classified/leaf"))):
        wait_for(lambda: b"classified" in web.fetch(server, "/status/figures").body, "the path")
        visit(browser, server, OTHER_NAME)
    shown = browser.evaluate("document.body.innerText")
    assert "ringkeeper.openListings=true" in shown and "Znodes" in shown
    assert "classified" not in browser.texts("html")[0] and "Busiest clients" not in shown
    assert browser.seen("Runtime.exceptionThrown") == []
    visit(browser, server)
    wait_for(lambda: "Not shown" not in browser.evaluate("document.body.innerText"), "all of it")


def test_a_leaders_page_follows_its_ensemble(lab, browser):
    ensemble = lab.ensemble(config={"syncLimit": 500})
    for member in ensemble.members:
        web.enable(lab, member)
    leader = ensemble.start().leader()
    slow = ensemble.followers()[0]
    client = leader.connect()
    visit(browser, leader)
    assert sorted(browser.texts("#members .badge")) == ["follower", "follower", "leader"]

    with repeating(lambda: client.ok(ops.set_data("/", b""))):
        stages = ["queue", "prep", "log", "quorum", "apply", "reply"]
        assert browser.texts("#stages bdi") == stages
        wait_for(
            lambda: all(text.endswith("s") for text in browser.texts("#stages td:last-child")),
            "a time for each stage",
        )
        trace = "document.querySelector('#rate .trace.amber').getBBox()"
        wait_for(lambda: browser.evaluate(f"{trace}.width > 0"), "a line in the plot")
        slow.pause()
        alarm = f"server {ensemble.members.index(slow) + 1} is "
        wait_for(lambda: alarm in "".join(browser.texts("#alarms li")), "the alarm")
        leader.wait_for_log(f"slow follower: {alarm}")
        assert "paused, starved or cut off" in leader.log()
    slow.kill()
    wait_for(lambda: "absent" in browser.texts("#members .badge"), "the member to be missed")
    leader.kill()
    wait_for(lambda: browser.texts("#alarms b") == ["no answer"], "the page to admit its age")
    assert browser.seen("Runtime.exceptionThrown") == []
