"""Labels that are sets of tags."""

import pytest

from tests.web.actions import click_named, expect, get_current_id, get_saved_answers, press_key

SELECTED_TAGS = ".choice[aria-pressed=true] .name"


def test_digits_toggle_tags_and_enter_saves(tags_project, open_page):
    page, expected = open_page("a", tags_project), {}
    suggestion = page.locator(".form .primary .name")
    for keys, label in (("1232\n", "a;c"), ("-", "none"), ("\n", None)):
        id = get_current_id(page)
        expected[id] = label or suggestion.inner_text().removeprefix("Accept ").replace(", ", ";")
        page.keyboard.type(keys)

    expected[get_current_id(page)] = "b;new"
    page.keyboard.type("2new")
    page.get_by_role("option", name="New tag").click()
    click_named(page, "Make tag")
    expect(page.locator(SELECTED_TAGS)).to_have_text(["b", "new"])
    page.keyboard.press("Enter")
    assert get_saved_answers(page, tags_project) == expected


def test_search_keeps_selection_and_undo_restores_it(tags_project, open_page):
    page = open_page("a", tags_project)
    id = get_current_id(page)
    page.keyboard.type("1a\nc\n\n")
    assert get_saved_answers(page, tags_project) == {id: "a;c"}
    press_key(page, "ArrowLeft")
    expect(page.locator(SELECTED_TAGS)).to_have_text(["a", "c"])
    page.keyboard.type("2\n")
    assert get_saved_answers(page, tags_project) == {id: "a;b;c"}


def test_change_dialog_works_by_keyboard(tags_project, open_page):
    tags_project.teach({20: ["a", "b"]}, annotator="a")
    page = open_page("a", tags_project, "review/history")
    page.get_by_role("button", name="Change…").press("Enter")
    expect(page.get_by_role("combobox")).to_be_focused()
    for key in ("Tab", "Space", "c", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".badge")).to_have_text("b, c")
    assert get_saved_answers(page, tags_project) == {"20": "b;c"}


def test_annotator_chooses_tag_to_find(tags_project, open_page):
    page = open_page("a", tags_project)
    get_current_id(page)
    page.keyboard.type("23\n")
    click_named(page, "Find more like this")
    expect(page.get_by_role("dialog").locator(".choice")).to_have_text(["b", "c"])
    click_named(page.get_by_role("dialog"), "b")
    expect(page.get_by_role("heading", name="Find b")).to_be_visible()


def test_browse_shows_probability_of_selected_tag(tags_project, open_page):
    page = open_page("a", tags_project, "review/inferred/b")
    id = page.locator(".rows .content").last.get_attribute("data-id")
    expected = tags_project.predict_proba().loc[id, "b"]
    remark = page.locator(".remark").last.inner_text()
    assert int(remark.removesuffix("% likely to have “b”")) == pytest.approx(100 * expected, abs=1)
