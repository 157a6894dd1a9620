"""The status page, in a browser. Each test leaves a screenshot in its folder."""

import pytest

from harness import ops, wait_for, web
from harness.browser import OTHER_NAME, Browser
from harness.gateway import PREFIX, gateway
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
FLAG = "/app/config/flag"
# The texts whose contrast with the ground behind them is below 4.5:1, by WCAG's formula.
FAINT_TEXTS = """(() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (...layers) => {
    for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const grounds = (node) =>
    node ? [...grounds(node.parentElement), getComputedStyle(node).backgroundColor] : [];
  const isFaint = (node) => {
    const ink = getComputedStyle(node)[node instanceof SVGElement ? "fill" : "color"];
    const ratio = luminance(...grounds(node), ink) / luminance(...grounds(node));
    return Math.max(ratio, 1 / ratio) < 4.5;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.data?.trim());
  const nodes = [...document.body.querySelectorAll("*")].filter(hasText);
  return nodes.filter(isFaint).map((node) => node.textContent);
})()"""
CUT_OFF = """[...document.querySelectorAll(".copy")].filter((node) =>
  node.getBoundingClientRect().right > node.closest("section").getBoundingClientRect().right
).length"""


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


def shows(browser, selector, text):
    wait_for(lambda: text in browser.text(selector), f"{text!r} in {selector}")


def assert_readable(browser):
    for scheme in ("dark", "light"):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        browser.call("Emulation.setEmulatedMedia", features=[feature])
        assert browser.evaluate(FAINT_TEXTS) == []


def test_hostile_paths_stay_text_and_no_data_is_shown(lab, browser):
    server = web.enable(lab, lab.server()).start()
    client = server.connect()
    client.ok(ops.create("/<script>alert(1)<", b"classified"))
    paths = [path + "/leaf" for path in HOSTILE]
    client.all_ok(ops.create(path, b"classified") for path in [*HOSTILE, *paths])
    shown = {text or path for path, text in HOSTILE.items()}
    with repeating(lambda: client.all_ok(map(ops.get_data, paths))):
        url = visit(browser, server)
        leaves = {f"{text}/leaf" for text in shown}
        wait_for(lambda: leaves <= set(browser.texts("#znodes bdi")), "the paths")
        shows(browser, "#clients bdi", f"{client.session.id:#x}")
        assert b"classified" not in web.fetch(server, "/status/figures").body
    wait_for(lambda: any("autopurge" in text for text in browser.texts("#advice li")), "advice")

    assert "classified" not in browser.texts("html")[0]
    assert browser.texts("main img, main script, table svg") == []
    for width in (390, 1280):
        browser.resize(width, 900)
        assert browser.evaluate(CUT_OFF) == 0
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
        assert "reads 0" not in browser.texts("#rate-legend span")
    shown = browser.evaluate("document.body.innerText")
    assert "ringkeeper.openListings=true" in shown and "Znodes" in shown
    assert "classified" not in browser.texts("html")[0] and "Busiest clients" not in shown
    assert browser.seen("Runtime.exceptionThrown") == []
    visit(browser, server)
    wait_for(lambda: "Not shown" not in browser.evaluate("document.body.innerText"), "all of it")


def test_a_followers_page_follows_the_whole_ensemble(lab, browser):
    config = {"syncLimit": 500, "ringkeeper.leaderTimeoutMs": 100_000}
    first, second, leader = web.start_led_by_3(lab, lab.ensemble(config=config)).members
    client = leader.connect(timeout_ms=120_000)
    client.all_ok(map(ops.create, ["/app", "/app/config", FLAG]))
    visit(browser, first)
    shows(browser, "#verdict", "Healthy")
    assert browser.texts("#members .badge") == ["follower", "follower", "leader"]
    links = browser.evaluate("[...document.querySelectorAll('#members a')].map((a) => a.href)")
    assert links == [f"http://{HOST}:{web.port(member)}/" for member in (second, leader)]

    with repeating(lambda: client.all_ok([ops.set_data(FLAG, b""), ops.get_data(FLAG)])):
        wait_for(lambda: browser.texts("#znodes bdi")[:1] == [FLAG], "the znode")
        shows(browser, "#hosts small", "3")
        timed = "#latency-legend span"
        wait_for(lambda: all(text.endswith("s") for text in browser.texts(timed)), "the latencies")
        trace = "document.querySelector('#rate .trace.amber').getBBox()"
        wait_for(lambda: browser.evaluate(f"{trace}.width > 0"), "a line in the plot")
        second.pause()
        shows(browser, "#alarms", "Server 2 has been silent for")
        leader.wait_for_log("slow follower: server 2 is ")
        assert browser.text("#verdict") == "Degraded"
        assert browser.text("#members [data-key='2'] [data-label='Lag']") not in ("0", "–")
        assert_readable(browser)
    second.kill()
    shows(browser, "#members [data-key='2']", "lost")
    second.start()
    shows(browser, "#members [data-key='2']", "returned")

    forwarded = first.connect(timeout_ms=120_000)
    leader.pause()
    forwarded.send(ops.create("/waits"))
    shows(browser, "#stages [data-key='forward']", "still open")
    shows(browser, "#verdict", "Unavailable")
    assert "for the leader, server 3" in browser.text("#open-write")
    assert_readable(browser)
    assert browser.seen("Runtime.exceptionThrown") == []


def test_behind_a_gateway_the_page_says_when_it_is_stale_and_recovers(lab, browser):
    server = web.enable(lab, lab.server()).start()
    with gateway(server) as proxy:
        browser.call("Page.navigate", url=proxy.url)
        for answer, cause in [
            ((502, b'{"message": "Bad Gateway"}'), "HTTP 502"),
            ((200, b'{"login": "required"}'), "not this server's figures"),
        ]:
            shows(browser, "#verdict", "Healthy")
            assert_readable(browser)
            proxy.own_answer = answer
            shows(browser, "#summary", cause)
            assert browser.text("#verdict") == "Stale" and "since" in browser.text("#summary")
            assert browser.evaluate("document.title").startswith("Stale")
            assert_readable(browser)
            proxy.own_answer = None
        shows(browser, "#verdict", "Healthy")
        assert all(path.startswith(f"{PREFIX}/") for path in proxy.paths)
    shows(browser, "#summary", "cannot be reached")
    assert browser.seen("Runtime.exceptionThrown") == []


def test_an_id_that_is_tapped_or_tabbed_to_stays_selected_while_its_row_moves(lab, browser):
    server = web.enable(lab, lab.server()).start()
    quiet, busy = server.connect(), server.connect()
    quiet.ok(ops.create("/held", flags=ops.EPHEMERAL))
    session, other = (f"{client.session.id:#x}" for client in (quiet, busy))
    browser.resize(390, 800)
    visit(browser, server)

    def selection():
        return browser.evaluate("getSelection().toString()")

    with repeating(lambda: quiet.ok(ops.exists("/"))):
        wait_for(lambda: browser.texts("#clients bdi")[:1] == [session], "the session")
    browser.tap(f"#clients [data-key='{session}'] .copy")
    wait_for(lambda: selection() == session, "the selection")
    with repeating(lambda: busy.pipeline([ops.exists("/")] * 100)):
        wait_for(lambda: browser.texts("#clients bdi")[0] == other, "another to lead")
    assert selection() == session
    browser.press("Tab", 9)
    assert selection() == f"{HOST}:{quiet.socket.getsockname()[1]}"

    browser.evaluate("document.getElementById('ranking').focus()")
    browser.press("End", 35)
    assert browser.texts("#clients bdi")[0] == session, "ranked by ephemerals"
