"""The page after a lost connection or a server restart."""

from tests.web.actions import (
    answer_correctly,
    click_named,
    expect,
    get_current_id,
    get_saved_answers,
    poll_server,
)


def test_progress_loads_after_reconnection(labeled_project, open_page):
    page = open_page("a", labeled_project, "classes")
    expect(page.locator(".classes")).to_be_visible()
    page.route("**/api/*", lambda route: route.abort())
    click_named(page, "Progress", "link")
    expect(page.locator("main")).to_contain_text("Waiting for the server…")
    expect(page.locator("#save-status")).to_have_text("Not connected")
    page.unroute_all(behavior="wait")
    expect(page.get_by_role("heading", name="Measured error")).to_be_visible()
    expect(page.locator("#connection-error")).to_be_empty()


def test_download_completes_in_another_view(labeled_project, start_server, open_page):
    page = open_page("a", server := start_server(labeled_project), "progress")
    with page.expect_download() as download, server.block_requests("export"):
        click_named(page, "Download the labels")
        click_named(page, "Classes", "link")
        expect(page.locator(".classes")).to_be_visible()
    assert len(download.value.path().read_bytes().splitlines()) == 91


def test_answer_is_kept_while_server_is_down(intent_project, open_page):
    page = open_page("a", intent_project)
    name = get_current_id(page)
    page.route("**/api/*", lambda route: route.abort())
    page.keyboard.type("pin blocked\n")
    expect(page.locator("#save-status")).to_have_text("1 unsaved")
    page.unroute_all(behavior="wait")
    assert get_saved_answers(page, intent_project) == {name: "pin_blocked"}


def test_header_reports_unresponsive_server(labeled_project, start_server, open_page):
    page = open_page(
        "a", server := start_server(labeled_project), locale="en"
    )  # A separate context, as its clock is mocked.
    get_current_id(page)
    page.clock.install()
    with server.block_requests():
        page.evaluate("dispatchEvent(new Event('focus'))")
        page.clock.fast_forward(6000)
        expect(page.locator("#save-status")).to_have_text("Not connected")
        name = answer_correctly(page)
        expect(page.locator("#save-status")).to_have_text("1 unsaved")
    assert list(get_saved_answers(page, labeled_project)) == [name]


def test_history_navigation_keeps_new_token(labeled_project, start_server, open_page):
    page = open_page("a", server := start_server(labeled_project))
    name, expired_url = get_current_id(page), page.url
    click_named(page, "Classes", "link")
    server.rotate_token()
    new_tab = page.context.new_page()
    new_tab.goto(server.url + "#classes")
    expect(new_tab.locator(".classes")).to_be_visible()
    new_tab.close()
    poll_server(page)
    page.go_back()
    assert get_current_id(page) == name
    expect(page).to_have_url(server.url)
    page.goto(expired_url)
    assert answer_correctly(page) == name
    assert list(get_saved_answers(page, labeled_project)) == [name]


def test_invalid_token_is_reported(labeled_project, start_server, open_page):
    server = start_server(labeled_project)
    server.url += "wrong"
    page = open_page("a", server)
    expect(page.locator("#connection-error")).to_contain_text("Open the one that the server printed last.")
    expect(page.locator("#project")).to_be_empty()


def test_each_tab_keeps_its_annotator(labeled_project, open_page):
    page = open_page("a", labeled_project, "classes")
    expect(page.locator("#annotator")).to_have_text("a")
    other = page.context.new_page()
    other.goto(page.url)
    other.locator("#annotator").click()
    other.get_by_label("Your name").fill("b")
    click_named(other, "Start")
    expect(other.locator("#annotator")).to_have_text("b")
    page.reload()
    expect(page.locator("#annotator")).to_have_text("a")
