"""The active search for one class."""

from tests.project.pools import get_true_label, get_true_labels
from tests.web.actions import answer_correctly, click_named, expect, open_view, poll_server


def test_search_starts_from_answer_and_survives_view_changes(labeled_project, open_page):
    page = open_page("a", labeled_project)
    expect(page.get_by_role("button", name="Find more like this")).to_be_disabled()
    name = get_true_label(answer_correctly(page))
    click_named(page, "Find more like this")
    expect(page.locator(".description")).to_have_text("Found 3. More are likely.")
    assert [get_true_label(answer_correctly(page)) for _ in range(4)] == [name] * 4
    expect(page.locator(".description")).to_contain_text("Found 7.")

    click_named(page, "Progress", "link")
    expect(page.locator("#notice")).to_contain_text(f"You are still finding “{name}”")
    click_named(page, "Label", "link")
    expect(page.get_by_role("heading", name=f"Find {name}")).to_be_visible()
    click_named(page, "Stop finding", "link")
    expect(page.locator("#notice")).to_contain_text(f"Stopped finding “{name}”")

    open_view(page, "review/search/0004")
    click_named(page, "Find more like this")
    expect(page.get_by_role("heading", name="Find dog")).to_be_visible()


def test_search_reports_when_positives_stop(labeled_project, open_page):
    labeled_project.teach(get_true_labels(range(6, 90, 3)))  # Labels from outside the search do not count.
    page = open_page("a", labeled_project, "label/owl")
    expect(page.locator(".description")).to_contain_text("More are likely")
    for expected in ("getting rarer: none in the last 13", "running dry: none in the last 26"):
        labeled_project.teach({item.id: "cat" for item in labeled_project.next(13, find="owl")})
        poll_server(page)
        expect(page.locator(".description")).to_contain_text(expected)
