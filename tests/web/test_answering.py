"""An answer applies to the displayed item and class."""

import pytest

from tests.project.pools import CLASSES, read_given_labels
from tests.web.actions import (
    PHONE,
    answer_correctly,
    click_named,
    expect,
    get_current_id,
    get_saved_answers,
    poll_server,
    press_key,
    press_twice,
    wait_past_double_tap,
    wait_until_saved,
)


def test_enter_picks_selected_option_regardless_of_focus(intent_project, open_page):
    page = open_page("a", intent_project)
    name = get_current_id(page)
    page.keyboard.type("pin blokced")
    page.locator(".stage .text").click()
    press_key(page, "Enter")
    assert get_saved_answers(page, intent_project) == {name: "pin_blocked"}


def test_digit_is_typed_while_matches_are_open(intent_project, open_page):
    page = open_page("a", intent_project)
    name = get_current_id(page)
    page.keyboard.type("intent ")
    page.locator(".stage .text").click()
    page.keyboard.type("12\n")
    assert get_saved_answers(page, intent_project) == {name: "intent_12"}


def test_class_search_does_not_wait_for_server(intent_project, start_server, open_page):
    page = open_page("a", server := start_server(intent_project))
    first = get_current_id(page)
    with server.block_requests():
        page.keyboard.type("card")
        expect(page.get_by_role("option", selected=True)).to_have_text("card_arrival")
        page.keyboard.type(" swallowed\n")
        second, first_class = get_current_id(page), page.locator(".choice .name").first.inner_text()
        press_key(page, "1")
    assert get_saved_answers(page, intent_project) == {first: "card_swallowed", second: first_class}


def test_class_search_matches_parts_typos_and_former_names(create_project, open_page):
    project = create_project(["pending_top_up", "top_up_failed", "top_up", "émeu", "+"])
    project.rename_class("owl", "bird")
    page = open_page("a", project)
    for text, expected in {
        "top_up_f": ["top_up_failed", "top_up"],
        "TOP UP": ["top_up", "top_up_failed", "pending_top_up"],
        "failed top": ["top_up_failed"],
        "pendnig": ["pending_top_up"],
        "emeu": ["émeu"],
        "+": ["+"],
        "owl": ["bird"],
        "zebra": [],
    }.items():
        page.get_by_role("combobox").fill(text)
        assert page.locator(".options li:not(.new)").all_inner_texts() == expected


def test_double_enter_answers_one_item(intent_project, open_page):
    page = open_page("a", intent_project)
    name = get_current_id(page)
    page.keyboard.type("pin")
    press_twice(page, "Enter")
    expect(page.locator("#notice")).to_contain_text("A double Enter counts once")
    assert get_saved_answers(page, intent_project) == {name: "pin_blocked"}


def test_enter_that_ends_ime_composition_is_ignored(intent_project, open_page):
    page = open_page("a", intent_project)
    name = get_current_id(page)
    page.keyboard.type("pin")
    for properties in ({"keyCode": 229}, {"isComposing": True}):  # Safari's event, and other browsers'.
        page.get_by_role("combobox").dispatch_event("keydown", {"key": "Enter", **properties})
    assert get_current_id(page) == name
    press_key(page, "Enter")
    assert get_saved_answers(page, intent_project) == {name: "pin_blocked"}


def test_item_stays_displayed_when_another_annotator_answers_it(labeled_project, open_page):
    page = open_page("a", labeled_project)
    name = get_current_id(page)
    page.keyboard.type("eel")
    click_named(page, "New class “eel”…", "option")
    labeled_project.teach({name: "cat"}, annotator="b")
    poll_server(page)
    expect(page.locator(".item-note")).to_contain_text("answered or taken elsewhere")
    click_named(page, "Make class")
    expect(page.locator(".status")).to_have_text("Tied: eel")
    assert get_saved_answers(page, labeled_project) == {name: "eel"}


def test_rejected_answer_is_requeued_after_current_item(labeled_project, start_server, open_page):
    labeled_project.add_classes("eel", annotator="b")
    page = open_page("a", server := start_server(labeled_project))
    first = get_current_id(page)
    with server.block_requests("answer"):
        press_key(page, "4")
        second = get_current_id(page)
        labeled_project.undo(annotator="b")
    expect(page.locator("#notice")).to_contain_text(f"Not saved for “item {first}”.")
    assert (answer_correctly(page), get_current_id(page)) == (second, first)


def test_undo_button_does_not_move_on_phone(create_project, open_page):
    project = create_project(
        [f"class {n}" for n in range(6)], texts=["short", "A text that is very long. " * 40]
    )
    page = open_page("a", project, **PHONE)
    first, *_ = (answer_correctly(page) for _ in range(3))
    box = page.get_by_role("button", name="Undo").bounding_box()
    for _ in range(2):
        page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
        assert page.get_by_role("button", name="Undo").bounding_box() == box
        wait_past_double_tap(page)
    assert list(get_saved_answers(page, project)) == [first]


def test_click_works_while_search_input_has_focus(labeled_project, open_page):
    page, expected = open_page("a", labeled_project), {}
    for typed, pressed, label in [("/", "dog", "dog"), ("/", "Skip", "?"), ("o", "Skip", "?")]:
        expected[get_current_id(page)] = label
        press_key(page, typed)
        box = page.get_by_role("button", name=pressed).bounding_box()
        page.mouse.click(box["x"] + 20, box["y"] + 20)
        assert get_saved_answers(page, labeled_project) == expected


def test_history_navigation_keeps_current_item(labeled_project, start_server, open_page):
    page = open_page("a", server := start_server(labeled_project))
    get_current_id(page)
    with server.block_requests("next"):
        with page.expect_request("**/api/next*"):
            answer_correctly(page)
        name = get_current_id(page)
        click_named(page, "Classes", "link")
        expect(page.get_by_role("heading", name="Classes")).to_be_visible()
        page.go_back()
        assert get_current_id(page) == name
    poll_server(page)
    assert answer_correctly(page) == name


def test_merge_keeps_other_key_bindings(labeled_project, open_page):
    page = open_page("a", labeled_project)
    name = get_current_id(page)
    labeled_project.merge_classes("cat", "owl", annotator="b")
    poll_server(page)
    expect(page.locator("#notice")).to_contain_text("Key 1 was “cat” and is now unused.")
    page.reload()
    expect(page.locator(".choice > kbd:first-child")).to_have_text(["2", "3"])
    press_key(page, "2")
    assert get_saved_answers(page, labeled_project) == {name: "dog"}


def test_eleventh_class_rebinds_keys_from_next_item(create_project, open_page):
    project = create_project([f"class {n}" for n in range(4, 11)])
    page = open_page("a", project)
    name = get_current_id(page)
    project.add_classes("eleventh", annotator="b")
    poll_server(page)
    press_key(page, "9")
    assert get_saved_answers(page, project) == {name: "class 9"}
    expect(page.locator("#notice")).to_contain_text("The keys have changed")


@pytest.mark.parametrize("view", ["label", "classes"])
def test_auto_repeated_enter_does_not_submit_dialog(labeled_project, open_page, view):
    page = open_page("a", labeled_project, view)
    if view == "label":
        get_current_id(page)
        page.keyboard.type("eel")
        press_key(page, "ArrowDown")
    else:
        page.get_by_role("button", name="Rename cat").focus()
    page.keyboard.down("Enter")
    wait_past_double_tap(page)
    page.keyboard.down("Enter")
    poll_server(page)
    expect(page.get_by_role("dialog")).to_be_visible()
    assert labeled_project.classes == CLASSES


def test_new_class_similar_to_existing_one_is_rejected(intent_project, open_page):
    page = open_page("a", intent_project)
    get_current_id(page)
    page.keyboard.type("card arrival")
    click_named(page, "New class “card arrival”…", "option")
    click_named(page, "Make class")
    expect(page.get_by_role("dialog")).to_contain_text("too alike")
    assert "card arrival" not in intent_project.classes


def test_class_created_by_check_is_removed_with_its_answer(labeled_project, open_page):
    page = open_page("a", labeled_project, "check")
    name = get_current_id(page)
    page.keyboard.type("refund")
    click_named(page, "New class “refund”…", "option")
    click_named(page, "Make class")
    expect(page.locator(".status")).to_have_text("Saved as a check: refund")
    assert read_given_labels(labeled_project)[name] == "refund"
    press_key(page, "ArrowLeft")
    wait_until_saved(page)
    assert "refund" not in labeled_project.classes


@pytest.mark.parametrize(("key", "label"), [("2", "dog"), ("ArrowRight", "?")])
def test_doubled_key_does_not_answer_next_item(labeled_project, open_page, key, label):
    page = open_page("a", labeled_project)
    id = get_current_id(page)
    press_twice(page, key)
    expect(page.locator("#notice")).to_contain_text("A double press counts once")
    assert get_saved_answers(page, labeled_project) == {id: label}
