"""The layout on small screens."""

import pytest

from sparseharmonic.app.project import Project
from tests.project.pools import generate_blobs
from tests.web.actions import (
    PHONE,
    expect,
    get_current_id,
    get_saved_answers,
    open_view,
    press_key,
    wait_past_double_tap,
)


def test_notice_neither_covers_nor_moves_buttons_on_phone(labeled_project, open_page):
    page = open_page("a", labeled_project, **PHONE)
    get_current_id(page)
    buttons = page.locator(".answers button:visible, .actions button").all()
    before = [element.bounding_box() for element in buttons]
    press_key(page, "ArrowLeft")
    notice = page.locator("#notice div").bounding_box()
    assert [element.bounding_box() for element in buttons] == before
    assert notice["y"] + notice["height"] <= min(box["y"] for box in before)


def test_long_class_name_fits_narrow_screen(create_project, open_page):
    long_name = "Averylongnamewithoutanyplacetobreakit" * 3
    project = create_project([long_name])
    project.teach({"0010": long_name}, annotator="a")
    project.teach({"0010": "cat"}, annotator="b")
    page = open_page("a", project, **PHONE | {"viewport": {"width": 320, "height": 553}})
    for view in ("label", "classes", "progress", "review/disputed"):
        open_view(page, view)
        expect(page.get_by_role("heading", level=1)).to_have_text(view.split("/")[0].title())
        expect(page.locator("main").get_by_text(long_name).first).to_be_visible()
        for element in page.locator("nav a, main button, .name, .badge, th").all():
            assert element.evaluate(
                "it => it.getBoundingClientRect().right <= 320 && it.scrollWidth <= it.clientWidth + 1"
            )


def test_explanation_leaves_item_visible(labeled_project, open_page):
    page = open_page("a", labeled_project)
    get_current_id(page)
    press_key(page, "?")
    for size in ({"width": 1280, "height": 640}, PHONE["viewport"]):
        page.set_viewport_size(size)
        expect(page.locator(".explanation .badge").first).to_be_in_viewport()
        expect(page.locator(".stage .text")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("height", [553, 740])
def test_search_for_long_tag_keeps_count_and_save_button_visible(tmp_path, open_page, height):
    tags = [f"request_information_about_a_standing_order_or_a_direct_debit_{index}" for index in range(12)]
    project = Project.create(tmp_path / "job", generate_blobs(60)[1], target="tags", classes=tags)
    project.teach({row: [tag] for row, tag in enumerate(tags)})
    page = open_page("a", project, f"label/{tags[0]}", **PHONE)
    page.set_viewport_size({"width": 375, "height": height})
    id = get_current_id(page)
    expect(page.locator(".description")).to_contain_text("Found 1.")
    tag = page.locator(".choice .name").first.inner_text()
    page.locator(".choice").first.tap()
    assert page.locator(".heading").bounding_box()["height"] < 48
    assert page.locator(".tally").bounding_box()["width"] > 50
    assert page.locator("main").evaluate("(main) => main.scrollHeight <= main.clientHeight")
    for selector in (".tally", ".description", ".form .primary", ".actions"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    wait_past_double_tap(page)
    page.locator(".form .primary").tap()
    assert get_saved_answers(page, project) == {id: tag}


def test_long_text_shows_scroll_hint_until_its_end(create_project, open_page):
    page = open_page("a", create_project(texts=["A text that is very long. " * 60]), **PHONE)
    hint = page.locator(".workspace .scroll-hint")
    expect(hint).to_be_visible()
    page.locator(".item").evaluate("(item) => item.scrollTop = item.scrollHeight")
    expect(hint).to_be_hidden()
