"""The console, `/docs` and the report in Chromium, which can reach nothing but the test's own server."""

import re
import shutil
import socket
from threading import Thread
from types import SimpleNamespace

import polars as pl
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from rlrecsys.evaluation.report.page import write_report
from rlrecsys.serving.store.schema import feedback
from tests.bundle.runs import catalogue, make_run, shop_log
from tests.evaluation.made_results import MARKUP, agent_results
from tests.serving.sites import ADMIN_KEY, items

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
API_KEY = "the-key-of-the-site"
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 667}}
PATIENCE_MS = 30_000
expect.set_options(timeout=PATIENCE_MS)


def title(item):
    return f"Lamp {item} {MARKUP}"


@pytest.fixture(scope="module")
def _shop(tmp_path_factory):
    table = tmp_path_factory.mktemp("tables") / "items.parquet"
    catalogue().with_columns(title=pl.Series(map(title, range(40)))).write_parquet(table)
    return make_run(tmp_path_factory.mktemp("shop"), shop_log(), items=table, repeats=False)


@pytest.fixture(scope="module")
def server():
    """One port for all the tests. Each puts its own site behind it."""
    state = SimpleNamespace(site=None)

    async def forward(scope, receive, send):
        await state.site.app(scope, receive, send)

    running = uvicorn.Server(uvicorn.Config(forward, lifespan="off", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        state.url = f"http://127.0.0.1:{listening.getsockname()[1]}/"
        (thread := Thread(target=running.run, args=[[listening]])).start()
        yield state
        running.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@pytest.fixture(params=SCREENS)
def page(request, browser, server, tmp_path):
    """It must end with no error, no request elsewhere, no markup from a title, and nothing cut off."""
    with browser.new_page(viewport=SCREENS[request.param]) as page:
        errors, asked = [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        page.screenshot(path=tmp_path / "screen.png", full_page=True)
        assert errors + [url for url in asked if not url.startswith((server.url, "file:", "data:"))] == []
        assert page.locator("img[onerror]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture
def visit(page, server, start):
    def visited(path="", **options):
        server.site = start(**options)
        page.goto(server.url + path)
        return server.site

    return visited


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def show(page, user):
    page.get_by_label("Visitor", exact=True).fill(user)
    press(page, "Show list")


def expect_list(page, site, **request):
    expected = items(site.ok("/preview", **request))
    expect(page.locator("#whose")).to_have_text(f"List for {request['user']}")
    expect(page.locator("#list button")).to_have_text(list(map(title, expected)))
    return expected


def expect_error(page, text):
    expect(page.get_by_role("alert")).to_contain_text(text)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_looking_stores_nothing_and_the_address_keeps_the_visitor(page, visit):
    site = visit("#user=6")
    expect_list(page, site, user="6")
    held = []
    page.route("**/preview", lambda route: held.append(route), times=1)
    with page.expect_request("**/preview"):
        show(page, "5")
    expect(page.locator("#list button")).to_have_count(0)
    show(page, "7")
    first = expect_list(page, site, user="7")[0]
    held[0].continue_()  # the reply for 5 comes last
    page.wait_for_timeout(300)
    expect_list(page, site, user="7")

    page.locator("#list button").first.click()
    expect_list(page, site, user="7", clicks=[first])
    expect(page.locator("#history li").first).to_have_text(f"{title(first)}trial click")
    expect(page.locator("#list")).to_contain_text("Because of “Lamp")
    page.reload()
    expect_list(page, site, user="7", clicks=[first])
    page.go_back()
    expect_list(page, site, user="7")
    assert site.service.store.time_range() is None


def test_recorded_clicks_count_once_and_the_charts_show_them(page, visit):
    site, titles = visit(), page.locator("#list button")
    with page.expect_response("**/recommend"):
        page.get_by_label("Record as real feedback").check()
    shown = set()
    for clicks in (1, 2):
        expect(titles).to_have_count(10)
        shown |= set(titles.all_text_contents())
        titles.first.dblclick(delay=120)  # slow enough for the next list to arrive between the two
        expect(page.locator("#history a")).to_have_count(clicks)
    shown |= set(titles.all_text_contents())
    encoder = site.service.models.current.trained.encoder
    captions = page.locator("figcaption")
    expect(captions.first).to_have_text(f"Reward per list: {encoder.conventions.objective.blank_reward:.2f}")
    expect(captions.nth(1)).to_have_text(f"Coverage: {100 * len(shown) / 40:g}%")
    for chart in page.locator("figure").all():
        expect(chart.locator(".ytick text").nth(1)).to_be_visible()
        expect(chart.locator(".xtick text").first).to_be_visible()
    assert site.service.store.count(feedback, 0, 100) == 2


def test_search_filters_and_similar_items(page, visit):
    site = visit("#user=7")
    page.get_by_label("Filter").select_option("brand")
    page.get_by_label("Value").fill("d")
    press(page, "Add filter")
    expect_list(page, site, user="7", filter={"brand": "d"})
    page.get_by_role("link", name="Catalogue").click()
    expect(page.locator("#count")).to_have_text("10 items")
    page.get_by_label("Words or id").fill("lamp 23")
    press(page, "Search")
    expect(page.locator("#count")).to_have_text("1 item")
    page.locator("#found a").click()
    similar = items(site.ok("/similar", item=23, filter={"brand": "d"}))
    expect(page.locator("#similar a")).to_have_text(list(map(title, similar)))


def test_keys_and_failures_are_told_apart_in_words(page, visit):
    site = visit(api_key=API_KEY)
    expect_error(page, "needs its API key")
    for key in ("ключ", API_KEY):
        page.get_by_label("API key").fill(key)
        press(page, "Use key")
        if key != API_KEY:
            expect_error(page, "That API key is wrong")
    press(page, "Known visitor")
    expect_list(page, site, user="0")
    show(page, "x" * 300)
    expect_error(page, "User: String should have at most")
    page.route("**/preview", lambda route: route.abort())
    show(page, "7")
    expect_error(page, "The server cannot be reached")


def test_the_admin_key_opens_blocks_an_ab_test_swap_and_rollback(page, visit, tmp_path):
    site, other = visit("#view=models"), make_run(tmp_path / "other", shop_log(), "popular")
    for key in ("wrong", ADMIN_KEY):
        page.get_by_label("Admin key").fill(key)
        press(page, "Unlock")
        if key != ADMIN_KEY:
            expect_error(page, "That admin key is wrong")
    page.get_by_label("Item id").fill("3")
    press(page, "Block")
    expect(page.locator("#blocked")).to_contain_text(title(3))
    assert list(site.service.site.blocked) == ["3"]

    page.get_by_label("Path on the server").fill(str(other))
    page.get_by_label("Share of users").fill("50")
    press(page, "Start A/B test")
    expect(page.locator("#standing")).to_have_text("Too early to tell")
    replies = site.ok("/recommend/bulk", requests=[{"user": f"u{n}"} for n in range(250)])["replies"]
    keen = [reply for n, reply in enumerate(replies) if n % 2 or reply["model"].startswith("popular")]
    site.ok("/feedback/bulk", feedback=[{"impression": r["impression"], "item": items(r)[0]} for r in keen])
    press(page, "Refresh")
    expect(page.locator("#standing")).to_have_text(
        re.compile(r"is ahead: \+\S+% \(95% interval \+\S+% to \+")
    )
    expect(page.locator("#interval .xerror")).to_have_count(1)
    page.screenshot(path=tmp_path / "ab-test.png", full_page=True)

    press(page, "Promote challenger")
    expect(page.locator("#lineup")).to_contain_text(re.compile(r"Currentpopular-\w+, for 100%"))
    press(page, "Roll back")
    expect(page.locator("#lineup")).to_contain_text("Currentclick-greedy")


def test_docs_work_offline_and_send_the_key(page, visit):
    visit("docs", api_key=API_KEY)
    page.locator(".auth-wrapper button").click()
    page.locator(".auth-container input").fill(API_KEY)
    page.locator(".auth-container button[type=submit]").click()
    press(page, "Close")
    page.locator('[data-path="/recommend"]').click()
    press(page, "Try it out")
    with page.expect_response("**/recommend") as answered:
        press(page, "Execute")
    assert answered.value.status == 200


def test_the_report_draws_its_charts_offline_and_fits_the_screen(page, tmp_path):
    write_report(agent_results(), tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    for opening in ("Test first", "+20.0%", "Against your site's own policy"):
        expect(page.get_by_text(opening).first).to_be_in_viewport()
    expect(page.locator(".chart .xtitle")).to_have_count(6)
    expect(page.get_by_label("validation score").locator(".legendtext")).to_have_text(
        ["agent", "click-greedy"]
    )
    expect(page.get_by_label("Coming back").locator(".legendtext")).to_have_text(["observed", "predicted"])
    expect(page.get_by_text('better than "constant rate"')).to_be_visible()
    assert {"click-greedy", "log-loss", "untrained"} <= set(page.locator("dt").all_text_contents())
    assert page.locator("td").evaluate_all(
        "cells => cells.every(cell => cell.getBoundingClientRect().right <= innerWidth)"
    )
