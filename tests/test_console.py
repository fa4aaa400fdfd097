"""The web console, in Chromium."""

import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from support.api import Api, body
from support.apps import app_file, deploy, member, output
from support.belay import Belay
from support.invariants import Invariants
from support.proxy import Proxy
from support.site import chain
from support.templates import command, nested, parameter, ref, sub, then_failing, value
from support.waiting import PATIENCE

# One worker runs them all, so that they share one browser, and one fleet.
pytestmark = pytest.mark.xdist_group("console")

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"
SECRETS = ["first-hunter2", "second-hunter2"]
ACCOUNTS = ["111111111111", "222222222222"]

expect.set_options(timeout=PATIENCE * 1000)


def shop(size):
    return {
        "Parameters": {"Password": {"Type": "String", "NoEcho": True}},
        "Resources": {
            "Base": value(size),
            "Left": value(ref("Password"), DependsOn="Base"),
            "Right": value(f"{size} {HOSTILE}", DependsOn="Base"),
            "Top": value("same", DependsOn=["Left", "Right"]),
        },
        "Outputs": {"Url": {"Value": sub("db://${Password}")}, "Markup": {"Value": HOSTILE}},
    }


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is not on PATH: run scripts/test"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def fleet(binary, tmp_path_factory, shared_cloud):
    """Stacks and a set in every condition, which the tests only read."""
    invariants = Invariants()
    with Proxy() as proxy:
        invariants.watch(shared_cloud, proxy).reset()
        belay = Belay(binary, tmp_path_factory.mktemp("console"), proxy.url)
        try:
            for size, secret in zip(["small", "large"], SECRETS, strict=True):
                belay.deploy(shop(size), "-p", f"Password={secret}", stack="shop")
            failing = shop("huge") | {"Resources": then_failing(shop("huge")["Resources"])}
            belay.deploy(failing, "-p", f"Password={SECRETS[1]}", stack="shop", code=3)
            belay.deploy({"Kept": command(Create=":", DeletionPolicy="Retain")}, stack="old")
            belay.destroy(stack="old")
            stuck = command(Create=":", Delete="echo cannot undo >&2; exit 1")
            failing = command(Create=f"echo '{HOSTILE}' >&2; exit 1", Delete=":", DependsOn="Stuck")
            belay.deploy({"Stuck": stuck, "Culprit": failing}, stack="wrecked", code=4)
            rollout = ("set", "deploy", "base", belay.source({"P": parameter("/p")}), "--yes")
            # The name is taken in the last spot, so that instance fails.
            taken = shared_cloud.at(ACCOUNTS[1], "us-east-1").ssm
            taken.put_parameter(Name="/p", Type="String", Value="theirs")
            spots = ("--accounts", ",".join(ACCOUNTS), "--regions", "eu-west-1,us-east-1")
            belay(*rollout, *spots, "--failure-tolerance", 1, code=None)
            invariants.check(belay)
            yield belay
        finally:
            belay.close()


class Console:
    """A tab on a server's console, which notes whatever no page should do."""

    def __init__(self, browser, url, key=None):
        credentials = key and {"username": key["id"], "password": key["secret"]}
        self.url = url
        self.page = browser.new_page(http_credentials=credentials)
        self.page.set_default_timeout(PATIENCE * 1000)
        self.requests, self.faults = [], []
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("dialog", lambda dialog: (self.faults.append(dialog), dialog.dismiss()))
        self.page.on("console", self.note)

    def note(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def open(self, stack=None):
        self.page.goto(f"{self.url}/console")
        if stack:
            self.follow(stack)
        return self.page

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def panel(self, name):
        return self.page.locator(f"section[aria-label='{name}']")

    def column(self, panel, number=1):
        return self.panel(panel).locator(f"tbody td:nth-child({number})")

    def node(self, name):
        return self.page.locator(f".node[data-id='{name}']")

    def close(self):
        self.page.context.close()
        assert self.faults == []
        asked = {(each.method, urlsplit(each.url).port) for each in self.requests}
        assert asked == {("GET", urlsplit(self.url).port)}
        assert {urlsplit(each.url).hostname for each in self.requests} == {"127.0.0.1"}


@pytest.fixture
def visit(browser):
    """Every test also checks that its tabs only read, and only from the server."""
    consoles = []

    def visit(url, key=None):
        consoles.append(Console(browser, url, key))
        return consoles[-1]

    yield visit
    for console in consoles:
        console.close()


@pytest.fixture(scope="module")
def key(fleet):
    return fleet.json("key", "create", "--read-only")


@pytest.fixture(scope="module")
def server(fleet, key):
    return Api(fleet).url


@pytest.fixture
def console(visit, server, key):
    return visit(server, key)


def test_what_needs_attention_comes_first_and_orphans_are_listed(console):
    page = console.open()
    expect(console.column("Stacks").first).to_have_text("wrecked")
    expect(console.column("Stacks", 2).first).to_contain_text("Needs attention")
    page.keyboard.press("/")
    page.keyboard.type("shop")
    expect(console.column("Stacks")).to_have_text(["shop"])
    console.follow("Orphans")
    expect(page.get_by_role("row").filter(has_text="Kept")).to_contain_text("Retained")


def test_the_first_cause_is_on_top_and_hostile_text_stays_text(console):
    page = console.open("wrecked")
    top = page.locator("main section").first
    expect(top.get_by_role("heading")).to_have_text("First failure: Culprit")
    expect(top).to_contain_text(HOSTILE)
    expect(top).to_contain_text("cannot undo")
    expect(top.locator(".next code").first).to_have_text("belay recover wrecked")
    expect(top).to_be_in_viewport(ratio=1)
    expect(console.node("Culprit")).to_contain_text("first failure")
    console.follow("Events")
    expect(console.panel("Events")).to_contain_text(HOSTILE)
    expect(page.locator("body img, body script")).to_have_count(0)


def test_outputs_and_the_difference_are_shown_with_secrets_masked(console):
    page = console.open("shop")
    console.follow("Outputs")
    expect(console.column("Outputs", 2)).to_have_text([HOSTILE, "****"])
    console.follow("History")
    size = page.get_by_role("row").filter(has_text="Resources.Base.Properties.Value")
    expect(size.locator("del, ins")).to_have_text(["small", "large"])
    password = page.get_by_role("row").filter(has_text="Parameters.Password")
    expect(password.locator("del, ins")).to_have_text(["****", "****"])
    expect(console.panel("Difference")).not_to_contain_text("Resources.Top")
    page.get_by_label("From", exact=True).select_option("2")
    expect(console.panel("Difference")).to_contain_text("do not differ")
    page.get_by_label("To", exact=True).select_option("1")
    expect(size.locator("del, ins")).to_have_text(["large", "small"])
    expect(page.locator("body img, body script")).to_have_count(0)
    for url in {each.url for each in console.requests if "/api/" in each.url}:
        answer = page.request.get(url)
        assert answer.ok
        assert not any(secret in answer.text() for secret in SECRETS)


def family(word, policy):
    split = {"Fn::Split": [",", {"Fn::GetAtt": ["A", "Value"]}]}
    return {
        "Parameters": {"Size": {"Type": "String"}, "Password": {"Type": "String", "NoEcho": True}},
        "Resources": {
            "A": value("a,b"),
            "Joined": value({"Fn::Join": ["-", [word, {"Fn::Select": [1, split]}]]}),
            "Kept": value("same", DeletionPolicy=policy),
            "Sized": value(ref("Size")),
            "Login": value(sub("admin:${Password}")),
            "Child": nested("child.json", Parameters={"Token": ref("Password")}),
        },
    }


def test_the_difference_has_expressions_policies_parameters_tags_and_children(belay, cloud, visit):
    revisions = [("one", "Delete", "small"), ("two", "Retain", "large")]
    for (word, policy, size), secret in zip(revisions, SECRETS, strict=True):
        inside = {"Inner": value(word), "Hidden": value(ref("Token")), "Same": value("same")}
        child = {"Parameters": {"Token": {"Type": "String"}}, "Resources": inside}
        (belay.folder / "child.json").write_text(body(child))
        given = ("-p", f"Size={size}", "-p", f"Password={secret}", "--tag", f"edition={word}")
        belay.deploy(family(word, policy), *given)
    console = visit(Api(belay, "--no-auth").url)
    page = console.open("app")
    console.follow("History")
    difference = console.panel("Difference")

    def sides(path):
        return difference.get_by_role("row").filter(has_text=path).locator("del, ins")

    expect(sides("Resources.Joined.Properties.Value")).to_contain_text(["one", "two"])
    expect(sides("Resources.Kept.DeletionPolicy")).to_have_text(["Delete", "Retain"])
    expect(sides("Parameters.Size")).to_have_text(["small", "large"])
    expect(sides("Resources.Sized.Properties.Value")).to_have_text(["small", "large"])
    expect(sides("Parameters.Password")).to_have_text(["****", "****"])
    expect(sides("Resources.Login.Properties.Value")).to_have_text(["****", "****"])
    expect(sides("Resources.Child.Stack.Resources.Inner")).to_have_text(["one", "two"])
    expect(sides("Resources.Child.Stack.Resources.Hidden")).to_have_text(["****", "****"])
    expect(sides(re.compile("^Tags"))).to_have_text(["one", "two"])
    expect(difference).not_to_contain_text(re.compile(r"Resources\.(A|Same)\."))
    console.follow("Timeline")
    expect(console.panel("Timeline")).to_contain_text("Child")
    for url in {each.url for each in console.requests if "/api/" in each.url}:
        answer = page.request.get(url)
        assert answer.ok
        assert not any(secret in answer.text() for secret in SECRETS)


def test_the_timeline_says_who_changed_what_and_why_and_leads_to_the_stack(belay, visit):
    commit, said = "0123456789abcdef0123456789abcdef01234567", f"`fix` {HOSTILE}"
    belay.env |= {"USER": "ada", "BELAY_HOST": "laptop", "GITHUB_SHA": commit}
    belay.deploy({"V": value("1")}, stack="preview")
    belay.destroy(stack="preview")
    belay.deploy({"V": value("1")})
    belay.deploy({"V": value("2")}, "--message", said)
    belay("rollback", "app", "--to", 1, "--yes")
    console = visit(Api(belay, "--no-auth").url)
    page = console.open()
    console.follow("Timeline")
    expect(console.column("Timeline", 2)).to_have_text(["app"] * 3 + ["preview"] * 2)
    done = ["Rollback to 1", "Update", "Create", "Destroy", "Create"]
    expect(console.column("Timeline", 3)).to_have_text(done)
    update = console.panel("Timeline").get_by_role("row").filter(has_text="Update")
    expect(update).to_contain_text(re.compile(f"ada.*from laptop.*{commit[:10]}"))
    expect(update.locator(".said")).to_have_text(said)
    expect(page.locator("body img, body script")).to_have_count(0)

    page.get_by_role("link", name="preview").first.click()
    expect(console.column("Operations")).to_have_text(["2. Destroy", "1. Create"])
    console.follow("Timeline")
    page.get_by_label("Filter timeline").fill("fix")
    console.follow("app")
    operations = console.panel("Operations")
    done = ["3. Rollback to 1", "2. Update", "1. Create"]
    expect(console.column("Operations")).to_have_text(done)
    expect(console.column("Operations", 5)).to_contain_text(["ada"] * 3)
    expect(console.column("Operations", 6)).to_have_text([commit[:10]] * 3)
    expect(operations.locator(".said")).to_have_text(said)
    expect(page.locator("body img, body script")).to_have_count(0)

    belay("store", "prune", "--older-than", 0, "--yes")
    expect(console.column("Operations", 4)).to_have_text(["3", "2Pruned", "1Pruned"])
    expect(console.panel("Difference")).to_contain_text("nothing to compare")


def test_the_keyboard_reaches_a_stack_and_walks_its_graph(console):
    page = console.open()
    expect(console.panel("Stacks")).to_be_visible()
    for pressed in ["/", *"shop", "Tab", "Enter"]:
        page.keyboard.press(pressed)
    expect(console.node("Base")).to_be_visible()
    # Five tabs, the search box and three buttons come before the graph, which is one stop.
    for _ in range(10):
        page.keyboard.press("Tab")
    expect(console.node("Base")).to_be_focused()
    for pressed, name in [("ArrowRight", "Left"), ("ArrowDown", "Right"), ("End", "Top")]:
        page.keyboard.press(pressed)
        expect(console.node(name)).to_be_focused()
    expect(page.get_by_label("Chosen resource")).to_contain_text("Needs Left, Right")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Operation", exact=True)).to_be_focused()
    page.keyboard.press("End")
    expect(console.column("Timeline", 2)).to_have_text(["Create complete"] * 4)


def test_a_rollback_is_told_from_what_it_undid(console):
    console.open("shop")
    expect(console.node("Base").locator(".state")).to_have_text("Rolled back")
    expect(console.panel("What went wrong").locator(".next code")).to_have_text("belay events shop")
    expect(console.node("Top").locator(".state")).to_have_text("Create complete")
    calls = console.panel("Timeline").get_by_role("row").filter(has_text="Base")
    expect(calls.locator(".status")).to_have_text(["Update complete", "Rolled back"])


def test_light_and_dark_follow_the_system_and_a_narrow_window_does_not_overflow(console):
    page = console.open("wrecked")
    expect(console.node("Culprit")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 20)")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_set_is_a_grid_of_accounts_by_regions_with_failures_first(console):
    page = console.open()
    console.follow("Stack sets")
    console.follow("base")
    grid = console.panel("Instances")
    expect(grid.locator("th")).to_have_text(["Account", "eu-west-1", "us-east-1"])
    expect(console.column("Instances")).to_have_text(ACCOUNTS[::-1])
    expect(grid.locator("td .status")).to_have_text(["Current", "Failed", "Current", "Current"])
    grid.get_by_role("link").last.click()
    expect(page.locator(".facts")).to_contain_text(f"{ACCOUNTS[0]} / us-east-1")


def test_a_key_is_required_and_one_for_an_account_sees_only_that(fleet, server, console, visit):
    stranger = console.page.context.browser.new_context()
    for path in ["", "/app.js", "/api/overview"]:
        answer = stranger.request.get(f"{server}/console{path}")
        assert (answer.status, answer.headers["www-authenticate"][:5]) == (401, "Basic")
    stranger.close()
    elsewhere = console.open().get_by_role("link", name="shop", exact=True).get_attribute("href")

    key = fleet.json("key", "create", "--account", ACCOUNTS[0])
    tied = visit(server)
    # A key in the address is the other way in which a browser is given one.
    tied.url = server.replace("//", f"//{key['id']}:{key['secret'].replace('/', '%2F')}@")
    page = tied.open()
    expect(tied.column("Stacks", 4)).to_have_text([ACCOUNTS[0]] * 2)
    tied.follow("Timeline")
    expect(tied.column("Timeline", 2)).to_have_text([re.compile(f"{ACCOUNTS[0]} / ")] * 2)
    page.evaluate("hash => { location.hash = hash }", elsewhere)
    expect(page.get_by_role("alert")).to_contain_text("this key cannot see it")


def test_another_site_s_page_is_refused_though_the_browser_has_a_key(browser, server, key):
    page = browser.new_page(http_credentials={"username": key["id"], "password": key["secret"]})
    assert page.goto(f"{server}/console/api/overview").ok
    # To a browser, the same server by another name is another site.
    page.goto(f"{server.replace('127.0.0.1', 'localhost')}/console/api/overview")
    url = f"{server}/console/api/overview"
    with page.expect_response(url) as refusal:
        page.evaluate("url => fetch(url, {mode: 'no-cors', credentials: 'include'})", url)
    assert refusal.value.status == 403
    page.context.close()


def test_ten_thousand_stacks_are_paged_and_filtered(console, server):
    overview = console.page.request.get(f"{server}/console/api/overview").json()
    real = {stack["name"]: stack for stack in overview["stacks"]}
    many = [real["shop"] | {"id": f"{n}", "name": f"shop-{n:04}"} for n in range(9999)]
    overview["stacks"] = [*many, real["wrecked"]]
    console.page.route("**/api/overview*", lambda route: route.fulfill(json=overview))
    page = console.open()
    expect(console.column("Stacks").first).to_have_text("wrecked")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_contain_text("200 of 10,000")
    expect(console.column("Stacks")).to_have_count(100)
    page.get_by_label("Filter stacks").fill("9998")
    expect(console.column("Stacks")).to_have_text(["shop-9998"])


def test_the_graph_is_coloured_live_and_keeps_focus_scroll_and_zoom(belay, site, visit):
    site.hold("create-B")
    run = belay.deploying(then_failing(chain("ABCDEFG") | {"Aside": value(1)}))
    site.await_step("create-B")
    console = visit(Api(belay, "--no-auth").url)
    page = console.open("app")
    states = [console.node(name).locator(".state") for name in "ABC"]
    for state, said in zip(states, ["Create complete", "in progress", "Not started"], strict=True):
        expect(state).to_contain_text(said)
    fill = "node => getComputedStyle(node.querySelector('rect')).fill"
    done, running, waiting = (console.node(name).evaluate(fill) for name in "ABC")
    assert len({done, running, waiting}) == 3

    console.node("G").click()
    page.keyboard.press("+")
    view = "port => [port.scrollLeft, port.firstChild.getAttribute('width')]"
    before = page.locator(".viewport").evaluate(view)
    assert before[0] > 0
    site.hold("create-C")
    site.release("create-B")
    expect(states[2]).to_have_text("Create in progress")
    assert [console.node(name).evaluate(fill) for name in "BC"] == [done, running]
    page.get_by_label("Critical path only").dispatch_event("click")
    expect(console.column("Timeline")).to_have_text(["◆A", "◆B", "◆C"])

    site.release()
    run.finish(3)
    expect(page.locator(".heading .status")).to_have_text("Rollback complete")
    expect(console.panel("What went wrong")).to_contain_text("planted failure")
    expect(console.node("G")).to_be_focused()
    assert page.locator(".viewport").evaluate(view) == before


def two_stacks(version):
    data = {"Resources": {"V": value(version)}, "Outputs": {"Version": {"Value": version}}}
    web = {"Parameters": {"Of": {"Type": "String"}}, "Resources": {"Page": value(ref("Of"))}}
    return {
        "Web": member(web, Name="shop-web", Parameters={"Of": output("Data", "Version")}),
        "Data": member(data, Name="shop-data"),
    }


def test_a_held_app_is_a_graph_of_its_stacks_which_link_back_to_it(belay, visit):
    deploy(belay, two_stacks("1"), "--hold", Verify={"Commands": [f": '{HOSTILE}'"]})
    console = visit(Api(belay, "--no-auth").url)
    page = console.open()
    title, heading = page.get_by_role("heading", level=1), page.locator(".heading")
    expect(console.column("Apps")).to_have_text(["shop"])
    expect(console.column("Apps", 2)).to_have_text(["2"])
    expect(console.column("Apps", 3)).to_contain_text("Held by a person")
    expect(console.column("Stacks", 2)).to_contain_text(["Held by its app, shop"] * 2)
    expect(console.panel("Stacks")).not_to_contain_text("Nested")

    console.follow("shop")
    expect(title).to_have_text("shop")
    expect(heading.locator(".flag")).to_have_text(["App", "Held by a person"])
    checks = console.panel("Before the commit")
    expect(checks).to_contain_text("Run : '<img")
    expect(checks).to_contain_text("belay app commit shop")
    expect(page.locator("body img, body script")).to_have_count(0)
    console.node("Web").locator(".state").click()
    expect(page.get_by_label("Chosen stack")).to_contain_text("Needs Data")
    page.keyboard.press("Enter")
    expect(title).to_have_text("shop-web")
    console.follow("App shop")
    console.node("Data").locator("a").click()
    expect(title).to_have_text("shop-data")
    console.follow("App shop")

    page.get_by_label("Views of the app").get_by_role("link", name="Stacks").click()
    expect(console.column("Stacks", 2)).to_have_text(["shop-data", "shop-web"])
    belay("app", "commit", "shop")
    expect(console.column("Stacks", 3)).to_have_text(["Create complete"] * 2)
    expect(checks).to_have_count(0)
    expect(heading).not_to_contain_text("Held")


def test_a_bake_counts_down_and_a_failed_check_shows_every_stack_going_back(belay, visit):
    deploy(belay, two_stacks("1"))
    source = app_file(belay, two_stacks("2"), Verify={"Commands": ["true"], "Bake": "10m"})
    run = belay.start("app", "deploy", "shop", source, "--yes")
    run.await_saying("baking for 10m")
    console = visit(Api(belay, "--no-auth").url)
    page = console.open("shop")
    steps = console.panel("Before the commit").get_by_role("listitem")
    expect(steps).to_have_text(["Run true", "Bake for 10m"])
    timer = page.get_by_role("timer")
    expect(timer).to_have_text(re.compile(r"Baking, \d min \d+ s left"))
    expect(timer).not_to_have_text(timer.inner_text())

    run.kill()
    expect(console.panel("What went wrong")).to_contain_text("belay recover shop")
    expect(timer).to_have_count(0)
    belay("recover", "shop", "--rollback", code=None)
    deploy(belay, two_stacks("2"), "--verify-command", "echo down; false", code=3)
    expect(console.panel("What went wrong")).to_contain_text("down")
    expect(page.locator(".node .state")).to_have_text([re.compile("rollback complete")] * 2)


def test_a_nested_stack_is_reached_from_its_row_and_leads_back(belay, cloud, visit):
    (belay.folder / "child.json").write_text(body({"Inner": value("1")}))
    belay.deploy({"Child": nested("child.json")})
    console = visit(Api(belay, "--no-auth").url)
    page = console.open("app")
    console.follow("Resources")
    console.follow("Child")
    expect(console.node("Inner")).to_be_visible()
    console.follow("Parent stack")
    expect(page.get_by_role("heading", level=1)).to_have_text("app")


def test_a_set_shows_its_wave_and_whether_that_is_held_or_baking(belay, cloud, visit):
    rollout = ("set", "deploy", "base", belay.source({"P": parameter("/p")}), "--yes")
    waves = ("--accounts", ",".join(ACCOUNTS), "--regions", "us-east-1", "--wave", "1")
    belay(*rollout, *waves, "--hold")
    console = visit(Api(belay, "--no-auth").url)
    page = console.open()
    console.follow("Stack sets")
    console.follow("base")
    flags = page.locator(".heading .flag")
    expect(flags).to_have_text(["Wave 1 of 2", "Held by a person"])
    belay("set", "commit", "base")
    expect(flags).to_have_text(["Wave 2 of 2", "Held by a person"])
    belay("set", "commit", "base")
    expect(flags).to_have_count(0)
    expect(console.column("Operations", 3)).to_have_text(["2 of 2"])

    changed = ("set", "deploy", "base", belay.source({"P": parameter("/p", "2")}), "--yes")
    belay(*changed, *waves, "--bake", "3d", "--detach")
    expect(flags).to_have_text(["Wave 1 of 2", re.compile(r"Baking, (3 d 0|2 d 23) h left")])
    belay("set", "rollback", "base", "--yes")
    expect(flags).to_have_count(0)


def test_two_thousand_resources_can_be_seen_whole_searched_and_walked(belay, visit):
    wide = {f"R{n}": value(n) for n in range(1000)}
    chained = {f"R{n}": value(n, DependsOn=f"R{n - 1}") for n in range(1000, 2000)}
    belay.deploy(wide | chained)
    console = visit(Api(belay, "--no-auth").url)
    page = console.open("app")
    expect(page.locator(".node.good")).to_have_count(2000)
    places = "nodes => new Set(nodes.map(node => node.getAttribute('transform'))).size"
    assert page.locator(".node").evaluate_all(places) == 2000
    page.get_by_label("Fit").click()
    fits = "port => port.scrollWidth <= port.clientWidth && port.scrollHeight <= port.clientHeight"
    assert page.locator(".viewport").evaluate(fits)
    page.get_by_label("Find a resource").fill("R1999")
    expect(console.node("R1999")).to_be_in_viewport()
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowLeft")
    expect(console.node("R1998")).to_be_focused()
    expect(console.node("R1998")).to_be_in_viewport()
    expect(console.column("Timeline")).to_have_count(100)
