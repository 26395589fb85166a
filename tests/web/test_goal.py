"""A goal on the page, from its form to the final claim."""

import csv
import html

from tests.project.pools import get_true_label
from tests.web.actions import (
    click_named,
    expect,
    get_current_id,
    open_view,
    pick_class,
    poll_server,
    press_key,
    wait_until_saved,
)


def reach_goal(project):
    assert project.run(lambda items: [get_true_label(item.id) for item in items], 0.3).met


def answer_next_item(page):
    """Answer the current item in one step, as the end of the goal may replace it. Return False at the end."""
    page.locator(".stage .content, .ending").wait_for()
    return page.evaluate("""() => {
        const id = document.querySelector(".stage .content")?.dataset.id;
        if (id) document.querySelectorAll(".choice")[id % 3].click();
        return !document.querySelector(".ending");
    }""")


def test_goal_ends_with_claim_and_matching_downloads(labeled_project, open_page):
    page = open_page("a", labeled_project, "progress")
    page.get_by_label("of the labels wrong").fill("30")
    click_named(page, "Set the goal")
    click_named(page, "Label")
    expect(page.locator(".description")).to_contain_text("at most 30% wrong now needs")
    while answer_next_item(page):
        wait_until_saved(page)
    wait_until_saved(page)
    status = labeled_project.status(refresh=True)
    expect(page.locator(".ending h2")).to_have_text("You can stop")
    expect(page.locator(".ending p")).to_have_text(status.goal.text)
    expect(page.locator(".tally")).to_have_text(f"{status.labelled} of 90 labelled, {status.checked} checked")
    with page.expect_download() as download:
        click_named(page, "Download the report")
    assert status.goal.text in html.unescape(download.value.path().read_text(encoding="utf-8"))

    open_view(page, "progress")
    page.get_by_label("Add the columns").check()
    page.get_by_label("certified").check()
    with page.expect_download() as download:
        click_named(page, "Download the labels")
    with open(download.value.path(), newline="", encoding="utf-8-sig") as stream:
        assert next(csv.reader(stream)) == ["id", "label", "confidence", "source", "certified", "text"]


def test_answering_only_checks_reaches_the_end(labeled_project, open_page):
    labeled_project.set_goal(0.3)
    page = open_page("a", labeled_project, "check")
    expect(page.locator(".description")).to_contain_text("Checks count, but only Label teaches the model.")
    while answer_next_item(page):
        wait_until_saved(page)
    wait_until_saved(page)
    expect(page.locator(".ending h2")).to_have_text("You can stop")
    status = labeled_project.status(refresh=True)
    assert (status.goal.met, status.labelled) == (True, 6)
    assert status.checked < 45


def test_opening_check_view_keeps_goal_met(labeled_project, open_page):
    reach_goal(labeled_project)
    page = open_page("a", labeled_project, "check")
    get_current_id(page)
    expect(page.locator(".description")).to_contain_text("You can stop.")
    for view in ("progress", "label"):
        open_view(page, view)
        expect(page.get_by_role("heading", name="You can stop")).to_be_visible()


def test_round_notice_disappears_when_checks_return(labeled_project, open_page):
    reach_goal(labeled_project)
    page = open_page("a", labeled_project, "classes")
    notices = page.locator("#notice")
    expect(page.locator(".description")).to_contain_text("turns them into labels")
    pick_class(page, "Merge dog", "cat")
    click_named(page, "Merge")
    expect(notices).to_contain_text("The error is unknown")
    open_view(page, "label")
    get_current_id(page)
    open_view(page, "classes")
    click_named(page, "Undo…")
    click_named(page, "Undo")
    expect(notices).not_to_contain_text("The error is unknown")
    open_view(page, "label")
    expect(page.get_by_role("heading", name="You can stop")).to_be_visible()

    labeled_project.merge_classes("owl", "cat")
    poll_server(page)
    expect(notices).to_contain_text("The error is unknown")
    open_view(page, "check")
    get_current_id(page)
    press_key(page, "1")
    expect(notices).not_to_contain_text("The error is unknown")
