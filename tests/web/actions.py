"""Helpers that operate and read the page."""

import pytest

from tests.project.pools import CLASSES, get_true_label

PHONE = {"viewport": {"width": 375, "height": 553}, "is_mobile": True, "has_touch": True}


def expect(*arguments):
    """Import Playwright lazily. Skips at import time would be hidden from CI, as xdist reports only the first."""
    return pytest.importorskip("playwright.sync_api").expect(*arguments)


def get_current_id(page):
    return page.locator(".stage .content").get_attribute("data-id")


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_text("All saved")


def press_key(page, key):
    """Press ``key`` after another one, so that it never counts as a double press."""
    page.keyboard.press("Shift")
    page.keyboard.press(key)


def press_twice(page, key):
    """Send two presses with the same timestamp, which a loaded machine cannot separate."""
    page.evaluate(
        """(key) => [0, 1].map(() => new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true }))
            .forEach((event) => document.activeElement.dispatchEvent(event))""",
        key,
    )


def answer_correctly(page):
    """Press the key of the current item's true class, and return the item's id."""
    id = get_current_id(page)
    press_key(page, str(1 + CLASSES.index(get_true_label(id))))
    return id


def click_named(scope, name, role="button"):
    scope.get_by_role(role, name=name, exact=True).first.click()


def pick_class(page, button_name, class_name):
    click_named(page, button_name)
    click_named(page, class_name, "option")


def open_view(page, view):
    page.evaluate("(view) => location.hash = view", view)
    expect(page.locator("header [aria-current]")).to_have_attribute("href", f"#{view.split('/')[0]}")


def wait_past_double_tap(page):
    """Wait at least as long as the double-click interval. A longer wait has the same effect."""
    page.wait_for_timeout(650)


def poll_server(page):
    """Trigger the page's periodic poll, and wait until it has the project's current state."""
    page.evaluate("dispatchEvent(new Event('focus'))")
    page.evaluate("import('/static/api.js').then((api) => api.callApi('overview'))")


def get_saved_answers(page, project, annotator="a"):
    """Wait until the page has saved everything, and return the annotator's answers."""
    wait_until_saved(page)
    return {row.id: row.answers[annotator] for row in project.answers(annotator=annotator)}


def count_changes(project):
    return max((row.change for row in project.answers()), default=0)
