"""Undo reverts the annotator's latest answer, in whichever view it was given."""

from tests.project.pools import get_true_label, get_true_labels, read_given_labels
from tests.web.actions import (
    answer_correctly,
    click_named,
    expect,
    get_current_id,
    get_saved_answers,
    open_view,
    pick_class,
    press_key,
    wait_until_saved,
)


def test_undo_after_search_reverts_search_answer(labeled_project, open_page):
    page = open_page("a", labeled_project)
    first_id = answer_correctly(page)
    click_named(page, "Find more like this")
    expect(page.locator(".description")).to_contain_text("Found")
    second_id = answer_correctly(page)
    click_named(page, "Stop finding", "link")
    expect(page.get_by_role("heading", name="Label", exact=True)).to_be_visible()
    click_named(page, "Undo")
    expect(page.locator("#notice")).to_contain_text(
        f"Took back “{get_true_label(second_id)}” for “item {second_id}”."
    )
    expect(page.locator(".stage .content")).to_have_attribute("data-id", second_id)
    assert list(get_saved_answers(page, labeled_project)) == [first_id]


def test_undo_reverts_correction_before_original_answer(labeled_project, open_page):
    page = open_page("a", labeled_project)
    id = get_current_id(page)
    press_key(page, "1")
    open_view(page, "review/history")
    pick_class(page, "Change…", "dog")
    expect(page.locator(".badge")).to_have_text("dog")
    open_view(page, "label")
    press_key(page, "ArrowLeft")
    expect(page.locator("#notice")).to_contain_text(
        f"Took back “dog” for “item {id}”. Its label is now “cat”."
    )
    open_view(page, "review/history")
    expect(page.locator(".badge")).to_have_text("cat")
    press_key(page, "ArrowLeft")
    expect(page.locator(".badge")).to_have_count(0)
    assert get_saved_answers(page, labeled_project) == {}
    open_view(page, "label")
    assert get_current_id(page) == id


def test_undo_key_works_in_progress_and_classes(labeled_project, open_page):
    page = open_page("a", labeled_project)
    first_id, _ = answer_correctly(page), answer_correctly(page)
    open_view(page, "progress")
    expect(page.locator(".tally")).to_have_text("8 of 90 labelled")
    press_key(page, "Control+z")
    expect(page.locator(".tally")).to_have_text("7 of 90 labelled")
    open_view(page, "classes")
    press_key(page, "ArrowLeft")
    expect(page.locator("#notice")).to_contain_text(f"for “item {first_id}”.")
    assert get_saved_answers(page, labeled_project) == {}


def test_skipping_and_undoing_check_reveals_no_label(project, open_page):
    project.teach(get_true_labels(range(90)), annotator="a")
    page = open_page("a", project, "check")
    id = get_current_id(page)
    press_key(page, "ArrowRight")
    expect(page.locator(".status")).to_have_text("Skipped")
    expect(page.locator("#notice")).to_be_empty()
    press_key(page, "ArrowLeft")
    expect(page.locator("#notice span")).to_have_text(f"Took back the skip for “item {id}”.")
    assert answer_correctly(page) == id
    wait_until_saved(page)
    expect(page.locator("#notice")).not_to_contain_text("replaces")
    assert read_given_labels(project) == get_true_labels(range(90))
