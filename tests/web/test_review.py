"""Disputes and the Review and Classes views. The page shows each row's label as the export will have it."""

from tests.project.pools import CLASSES, get_true_label, get_true_labels, read_given_labels
from tests.web.actions import (
    answer_correctly,
    click_named,
    expect,
    get_current_id,
    get_saved_answers,
    open_view,
    pick_class,
    poll_server,
    press_key,
    wait_until_saved,
)


def test_tie_with_imported_label_can_be_settled(labeled_project, open_page):
    page = open_page("a", labeled_project, "review/search/0003")
    row = page.locator(".rows > li")
    pick_class(page, "Change…", "dog")
    expect(row).to_contain_text("Your “dog” is tied with “cat” from an answer without a name")
    expect(row).not_to_contain_text("Saved")
    assert "0003" not in read_given_labels(labeled_project)
    page.reload()
    expect(row.locator(".badge")).to_have_text("Tied: no label")
    click_named(row, "Settle as dog")
    expect(row.locator(".row-status")).to_have_text("Saved")
    assert read_given_labels(labeled_project)["0003"] == row.locator(".badge").inner_text() == "dog"


def test_undo_reverts_tied_answer_and_its_settlement(labeled_project, open_page):
    page = open_page("a", labeled_project)
    name = get_current_id(page)
    labeled_project.teach({name: "cat"}, annotator="b")
    press_key(page, "2")
    expect(page.locator("#notice")).to_contain_text(f"“item {name}”: Your “dog” is tied with “cat” from b")
    click_named(page, "Settle as dog")
    expect(page.locator(".status")).to_have_text("Saved: dog")
    assert read_given_labels(labeled_project)[name] == "dog"
    click_named(page, "Undo")
    assert (
        get_saved_answers(page, labeled_project),
        read_given_labels(labeled_project)[name],
        get_current_id(page),
    ) == (
        {},
        "cat",
        name,
    )


def test_outvoted_answer_is_marked_overruled(labeled_project, open_page):
    labeled_project.teach({"0003": "cat"}, annotator="b")
    page = open_page("a", labeled_project, "review/search/0003")
    row = page.locator(".rows > li")
    pick_class(page, "Change…", "dog")
    expect(row).to_contain_text("Your “dog” is outvoted")
    for title in ("My answers", "Disagreements"):
        click_named(page, title, "link")
        expect(page.get_by_role("link", name=title)).to_have_attribute("aria-current", "page")
        expect(row).to_contain_text("a: dog (overruled)")
        expect(row.locator(".badge")).to_have_text("cat")


def test_settlement_removes_disagreement(labeled_project, open_page):
    for name, label in {"b": "cat", "c": "dog"}.items():
        labeled_project.teach({"0003": label}, annotator=name)
    page = open_page("a", labeled_project, "review/disputed")
    click_named(page, "Settle as cat")
    expect(page.locator(".row-status")).to_have_text("Saved")
    page.reload()
    expect(page.get_by_text("Nobody disagrees.")).to_be_visible()


def test_kept_label_leaves_suspect_list(project, open_page):
    project.teach(get_true_labels(range(30)))
    project.teach({"0033": "owl"}, annotator="a")
    page = open_page("a", project, "review/doubtful")
    row = page.locator(".rows > li").filter(has_text="item 0033")
    click_named(row, "Keep owl")
    expect(row.locator(".row-status")).to_have_text("Saved")
    page.reload()
    expect(page.locator(".rows > li, .empty").first).to_be_visible()
    expect(row).to_have_count(0)
    assert read_given_labels(project)["0033"] == "owl"


def test_prefetched_checks_are_not_reported_as_skipped(labeled_project, open_page):
    page = open_page("a", labeled_project, "check")
    get_current_id(page)
    labeled_project.teach(
        {item.id: get_true_label(item.id) for item in labeled_project.next(5, check=True)}, annotator="b"
    )
    click_named(page, "Progress", "link")
    expect(page.get_by_role("heading", name="Measured error")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("skipped")


def test_search_result_says_that_row_is_in_sample(labeled_project, open_page):
    (drawn,) = labeled_project.next(1, check=True)
    page = open_page("a", labeled_project, f"review/search/{drawn.id}")
    expect(page.locator(".remark")).to_contain_text("Drawn as a check")
    pick_class(page, "Label…", "dog")
    expect(page.locator(".row-status")).to_have_text("Saved as a check")


def test_class_counts_follow_other_annotators(labeled_project, open_page):
    page = open_page("a", labeled_project, "classes")
    count = page.locator(".classes .muted").first
    expect(count).to_have_text("2 labels")
    labeled_project.teach(get_true_labels([6]), annotator="b")
    poll_server(page)
    expect(count).to_have_text("3 labels")
    labeled_project.teach(get_true_labels([9]), annotator="b")
    pick_class(page, "Merge cat", "dog")
    expect(page.get_by_role("dialog")).to_contain_text("Its 4 labels will count for “dog”")


def test_list_and_address_follow_merge(labeled_project, open_page):
    page = open_page("a", labeled_project, "review/search/0002")
    expect(page.locator(".rows .badge")).to_have_text("owl")
    labeled_project.merge_classes("owl", "dog", annotator="b")
    poll_server(page)
    expect(page.locator(".rows .badge")).to_have_text("dog")
    open_view(page, "review/inferred/owl")
    expect(page.get_by_label("Class")).to_have_value("dog")
    expect(page.get_by_role("button", name="Label as").first).to_have_text("Label as dog")
    open_view(page, "review/inferred/eel")
    expect(page.get_by_text("There is no class “eel”.")).to_be_visible()


def test_skip_keeps_answer_from_another_tab(labeled_project, open_page):
    page = open_page("a", labeled_project)
    labeled_project.teach({(name := get_current_id(page)): "owl"}, annotator="a")
    poll_server(page)
    expect(page.locator(".item-note")).to_be_visible()
    press_key(page, "ArrowRight")
    following = answer_correctly(page)
    assert get_saved_answers(page, labeled_project) == {name: "owl", following: get_true_label(following)}


def test_keys_do_not_undo_class_edit(labeled_project, open_page):
    page = open_page("a", labeled_project, "classes")
    pick_class(page, "Merge cat", "dog")
    click_named(page, "Merge")
    expect(page.locator("#notice")).to_contain_text("Merged “cat” into “dog”.")
    for key in ("Space", "Enter"):
        press_key(page, key)
    wait_until_saved(page)
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert labeled_project.classes == ["dog", "owl"]


def test_undo_of_edit_with_dependent_edit_is_rejected(labeled_project, open_page):
    labeled_project.rename_class("cat", "pet", annotator="a")
    labeled_project.rename_class("pet", "tiger", annotator="b")
    page = open_page("a", labeled_project, "classes")
    click_named(page, "Undo…")
    click_named(page, "Undo")
    expect(page.get_by_role("dialog")).to_contain_text("by 'b' came after it")
    assert labeled_project.classes == ["tiger", "dog", "owl"]


def test_tie_notice_disappears_after_colleague_settles(labeled_project, open_page):
    page = open_page("a", labeled_project)
    id = get_current_id(page)
    labeled_project.teach({id: "cat"}, annotator="b")
    press_key(page, "2")
    expect(page.locator("#notice")).to_contain_text("is tied with")
    labeled_project.teach({id: "cat"}, annotator="b", settle=True)
    poll_server(page)
    expect(page.locator("#notice")).not_to_contain_text("is tied with")


def test_overtaken_settlement_is_rejected(labeled_project, start_server, open_page):
    labeled_project.teach({"0003": "dog"}, annotator="c")
    page = open_page("a", server := start_server(labeled_project), "review/disputed")
    with server.block_requests("row_states"):
        expect(page.locator(".badge")).to_have_text("Tied: no label")
        labeled_project.teach({"0003": "cat"}, annotator="b", settle=True)
        click_named(page, "Settle as dog")
        expect(page.locator("#notice")).to_contain_text("Not saved for “item 0003”")
    expect(page.locator(".badge")).to_have_text("cat")
    assert read_given_labels(labeled_project)["0003"] == "cat"


def test_suspect_list_has_planted_errors_in_audit_order(project, open_page):
    errors = {f"{row:04d}": get_true_label(row + 1) for row in range(8)}
    project.teach(get_true_labels(range(60)) | errors)
    expected = [suspect.id for suspect in project.audit(60) if suspect.id in errors]
    page = open_page("a", project, "review/doubtful")
    rows = page.locator(".rows .content")
    expect(rows.first).to_be_visible()
    assert [id for row in rows.all() if (id := row.get_attribute("data-id")) in errors] == expected


def test_merge_with_lost_response_is_reported_as_done(labeled_project, open_page):
    page = open_page("a", labeled_project, "classes")
    page.route("**/api/merge_class*", lambda route: (route.fetch(), route.abort()), times=1)
    pick_class(page, "Merge cat", "dog")
    click_named(page, "Merge")
    expect(page.locator("#notice")).to_contain_text("Merged “cat” into “dog”.")
    expect(page.get_by_role("dialog")).to_have_count(0)
    click_named(page, "Undo…")
    click_named(page.get_by_role("dialog", name="Undo the merger of “cat” into “dog”?"), "Undo")
    expect(page.locator("#notice")).to_contain_text("Took back the merger")
    assert read_given_labels(labeled_project) == get_true_labels(range(6))


def test_unused_class_is_removed_and_restored_after_later_edit(create_project, open_page):
    project = create_project(["eel"])
    page = open_page("a", project, "classes")
    click_named(page, "Remove cat")
    expect(page.get_by_role("dialog")).to_contain_text("It has 2 labels")
    click_named(page, "Cancel")
    click_named(page, "Remove eel")
    click_named(page, "Remove")
    expect(page.locator(".classes .name")).to_have_text(CLASSES)
    project.rename_class("owl", "bird", annotator="a")
    poll_server(page)
    page.get_by_text("1 earlier edit").click()
    click_named(page.locator(".earlier-edits"), "Undo…")
    click_named(page, "Undo")
    expect(page.locator(".classes .name")).to_have_text(["bird", "cat", "dog", "eel"])


def test_search_shows_count_and_highlights_matches(create_project, open_page):
    page = open_page("a", create_project(texts=["It hasn’t come", "other"]), "review/search/hasn't")
    expect(page.locator(".match-count")).to_have_text("45 items found, the best 30 shown")
    expect(page.locator("mark")).to_have_text(["hasn’t"] * 30)
