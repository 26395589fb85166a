"""Numeric labels for the rows of a table."""

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.app.project import Project
from sparseharmonic.app.project.number_entry import detect_outlier, parse_entry
from tests.web.actions import click_named, expect, get_current_id, get_saved_answers, open_view, press_key

RNG = np.random.default_rng(0)
HOUSES = pd.DataFrame(
    {
        "area": RNG.integers(90, 130, 60),
        "built": RNG.integers(1950, 2020, 60),
        "town": RNG.choice(["Ayr", "Ely"], 60),
    }
)


@pytest.fixture
def price_project(tmp_path):
    HOUSES.to_csv(tmp_path / "houses.csv", index=False)
    project = Project.create(tmp_path / "job", tmp_path / "houses.csv", target="number")
    project.teach(dict(enumerate(2400 * HOUSES["area"][:12] + RNG.integers(-30_000, 30_000, 12))))
    return project


def test_every_view_shows_table_columns(price_project, open_page):
    page = open_page("a", price_project)
    for view in ("label", "check", "review/doubtful"):
        open_view(page, view)
        content = page.locator(".content").first
        expect(content.locator("dt")).to_have_text(list(HOUSES))
        row = HOUSES.iloc[int(content.get_attribute("data-id"))]
        expect(content.locator("dd")).to_have_text(list(map(str, row)))


def test_number_is_previewed_and_outlier_needs_confirmation(price_project, open_page):
    page = open_page("a", price_project)
    first_id = get_current_id(page)
    expect(page.locator(".expectation")).to_contain_text("The model expects about")
    page.keyboard.type("12 rooms\n")
    expect(page.locator(".preview.error")).to_contain_text("12 rooms")
    page.get_by_label("The number").fill("262.500")
    expect(page.locator(".preview")).to_have_text("Reads as 262.5 or 262,500 (262.5 thousand)")
    press_key(page, "Enter")
    expect(page.get_by_role("dialog", name="Which number do you mean?")).to_contain_text(
        "far from what the model expects"
    )
    press_key(page, "Enter")  # The default button declines.
    expect(page.get_by_label("The number")).to_be_editable()
    page.keyboard.type("262,500")
    expect(page.locator(".preview")).to_have_text("Reads as 262,500 (262.5 thousand)")
    assert get_saved_answers(page, price_project) == {}
    press_key(page, "Enter")
    expect(page.locator(".status")).to_have_text("Saved: 262,500")
    second_id = get_current_id(page)
    press_key(page, "ArrowRight")
    assert get_saved_answers(page, price_project) == {first_id: "262500", second_id: "?"}
    press_key(page, "ArrowLeft")

    open_view(page, "review/history")
    click_named(page, "Change…")
    click_named(page, "Change the sign")
    click_named(page, "Save")
    click_named(page, "Save -262,500 (-262.5 thousand)")
    expect(page.locator(".badge")).to_have_text("-262,500")

    open_view(page, "progress")
    page.get_by_label("off by more than").fill("25,000")
    click_named(page, "Set the goal")
    click_named(page, "Save 25,000 (25 thousand)")
    expect(page.get_by_role("button", name="Change the goal")).to_be_visible()
    assert price_project.status().tolerance == 25_000


def test_ambiguous_number_is_chosen_and_undo_restores_it(tmp_path, open_page):
    project = Project.create(tmp_path / "job", HOUSES, target="number")
    page = open_page("a", project)
    field, first_id = page.get_by_label("The number"), get_current_id(page)
    page.keyboard.type("1,250\n")
    click_named(page, "Save 1.25")
    expect(page.locator(".status")).to_have_text("Saved: 1.25")
    page.keyboard.type("900")
    press_key(page, "Enter")
    click_named(page, "Save it anyway")
    expect(page.locator(".status")).to_have_text("Saved: 900")
    assert get_saved_answers(page, project)[first_id] == "1.25"
    for expected in ("900", "1.25"):
        press_key(page, "ArrowLeft")
        expect(field).to_have_value(expected)
    assert (get_current_id(page), get_saved_answers(page, project)) == (first_id, {})


def test_numbers_typed_offline_are_saved_or_asked_again(price_project, open_page):
    page = open_page("a", price_project)
    field, ids = page.get_by_label("The number"), []
    get_current_id(page)
    page.route("**/api/*", lambda route: route.abort())
    for unsaved_count, text in enumerate(["262,500", "262.500"], 1):
        ids.append(get_current_id(page))
        field.fill(text)
        press_key(page, "Enter")
        expect(page.locator("#save-status")).to_have_text(f"{unsaved_count} unsaved")
    page.unroute_all(behavior="wait")
    expect(page.locator("#notice")).to_contain_text(f"Not saved for item {ids[1]}. You typed “262.500”")
    assert get_saved_answers(page, price_project) == {ids[0]: "262500"}
    press_key(page, "ArrowRight")
    expect(field).to_have_value("262.500")
    press_key(page, "Enter")
    click_named(page, "Save 262,500 (262.5 thousand)")
    expect(page.locator(".status")).to_have_text("Saved: 262,500")
    assert get_saved_answers(page, price_project)[ids[1]] == "262500"


@pytest.mark.parametrize(
    ("text", "label_range", "value", "alternative"),
    [
        ("1,250", None, 1250, 1.25),
        ("1.250", None, 1.25, 1250),
        ("1,250", (0.5, 3), 1250, 1.25),
        ("1,250", (1, 5000), 1250, 1.25),
        ("1,250", (900, 5000), 1250, None),
        ("1.250", (0.5, 3), 1.25, None),
        ("1,25", None, 1.25, None),
        ("1.250,5", None, 1250.5, None),
    ],
)
def test_parse_entry(text, label_range, value, alternative):
    entry = parse_entry(text, None, label_range)
    assert (entry.value, entry.alternative) == (value, alternative)
    assert entry.needs_confirmation == (alternative is not None)


@pytest.mark.parametrize(
    ("value", "interval", "label_range", "expected"),
    [
        (262.5, (1e5, 4e5), None, "model"),
        (262.5, (0, 4e5), (9e4, 5e5), "labels"),
        (2.6e6, (2e5, 3e5), (9e4, 5e5), "model"),
        (2.6e8, None, (9e4, 5e5), "labels"),
        (45.2, (440, 460), None, "model"),
        (-0.2, None, (-90, -30), "labels"),
        (3.5e5, (2e5, 3e5), (9e4, 3e5), None),
        (0, (-1, 1), (-3, 2), None),
        (5, None, (0, 0), None),
        (5, None, None, None),
    ],
)
def test_detect_outlier(value, interval, label_range, expected):
    outlier = detect_outlier(value, interval, label_range)
    assert (outlier and outlier.source) == expected
