"""End-to-end sessions, in Chromium."""

import csv
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from sparseharmonic.app.cli import main
from sparseharmonic.app.project import Project, ProjectService, image_files
from sparseharmonic.evaluation.goal import round_bound_up
from tests.project.pools import CLASSES, generate_blobs, get_true_label, get_true_labels, read_given_labels
from tests.web.actions import (
    PHONE,
    answer_correctly,
    click_named,
    count_changes,
    expect,
    get_current_id,
    open_view,
    press_key,
    wait_until_saved,
)

MARKUP = '<img src=x onerror="fail()">'


def test_keyboard_session_with_many_classes(tmp_path, open_page):
    ids, features, _ = generate_blobs(90)
    items = pd.DataFrame({"id": ids, "text": [f"{MARKUP} {name}" for name in ids]})
    classes = [*CLASSES, "top_up_failed", *(f"intent_{number}" for number in range(73))]
    project = Project.create(tmp_path / "job", features, items=items, classes=classes)
    project.teach(get_true_labels(range(6)))
    page = open_page("", project)
    page.get_by_label("Your name").fill(MARKUP)
    press_key(page, "Enter")

    def get_own_labels():
        wait_until_saved(page)
        return {row.id: row.label for row in project.answers(annotator=MARKUP)}

    def type_class(text):
        name = get_current_id(page)
        page.keyboard.type(text)
        press_key(page, "Enter")
        return name

    first = get_current_id(page)
    expect(page.locator(".stage .text")).to_have_text(f"{MARKUP} {first}")
    press_key(page, "?")
    expect(page.locator(".explanation .badge").first).to_have_text(re.compile("cat|dog|owl"))
    suggestion = page.locator(".suggested .name").inner_text()
    press_key(page, "Enter")
    assert get_own_labels() == {first: suggestion}
    press_key(page, "ArrowLeft")
    assert (get_own_labels(), get_current_id(page)) == ({}, first)
    press_key(page, "ArrowRight")
    expected = {first: "?"}

    for text in ("top_up_f", "top up fialed"):
        expected[name := type_class(text)] = "top_up_failed"
        expect(page.locator(".stage .content")).not_to_have_attribute("data-id", name)
    assert get_own_labels() == expected

    name = type_class(MARKUP)
    expect(page.get_by_text("No class is like that.")).to_be_visible()
    assert (get_own_labels(), project.classes) == (expected, classes)
    press_key(page, "ArrowDown")
    press_key(page, "Enter")
    expect(page.get_by_role("dialog", name="Make a new class")).to_be_visible()
    press_key(page, "Enter")
    expect(page.locator(".status")).to_have_text(f"Saved: {MARKUP}")
    assert get_own_labels() == expected | {name: MARKUP}

    for view in ("review/history", "classes", "progress"):
        open_view(page, view)
        expect(page.locator("main").get_by_text(MARKUP, exact=True).first).to_be_visible()
        expect(page.locator(".waiting")).to_have_count(0)
        assert page.locator("img").count() == 1  # The logo.


def test_network_faults_neither_lose_nor_duplicate_answers(project, start_server_process, open_page):
    server = start_server_process(project)
    page = open_page("a", server)
    connection_error, names = page.locator("#connection-error"), [get_current_id(page)]

    page.get_by_role("button", name=get_true_label(names[0])).dblclick()
    expect(page.locator("#notice")).to_contain_text("A double click counts once")
    wait_until_saved(page)
    assert count_changes(project) == 1

    name = get_current_id(page)
    page.reload()
    expect(page.locator("#notice")).to_contain_text("back where you left off")
    assert get_current_id(page) == name
    click_named(page, "Review", "link")
    expect(page.get_by_role("heading", name="Review")).to_be_visible()
    page.go_back()
    assert get_current_id(page) == name

    with page.context.expect_page() as opened:  # Such a tab starts with a copy of the first one's items.
        page.evaluate("void open(location.href)")
    assert get_current_id(opened.value) == name
    names.append(answer_correctly(opened.value))
    wait_until_saved(opened.value)
    opened.value.close()
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator(".item-note")).to_contain_text("answered or taken elsewhere")
    press_key(page, "ArrowRight")

    # The server saves an answer, and its reply is lost.
    page.route("**/api/answer*", lambda route: (route.fetch(), route.abort()))
    with page.expect_request("**/api/answer*") as sent:
        names.append(answer_correctly(page))
    assert sent.value.post_data_json["project"] == ProjectService(project.path).get_overview().key
    expect(connection_error).to_contain_text("1 answer is not saved yet")
    page.unroute_all(behavior="wait")
    wait_until_saved(page)

    # The server that gets an answer has another project.
    page.route(
        "**/api/*",
        lambda route: route.continue_(post_data=route.request.post_data_json | {"project": "other"}),
    )
    names.append(answer_correctly(page))
    expect(connection_error).to_contain_text(
        re.compile("Another project is served here now.* 1 answer is not saved")
    )
    assert count_changes(project) == 3
    page.unroute_all(behavior="wait")
    wait_until_saved(page)

    get_current_id(page)
    page.context.set_offline(True)
    names.append(answer_correctly(page))
    expect(connection_error).to_contain_text("cannot be reached")
    expect(page.locator(".status")).not_to_contain_text("Saved")
    page.context.set_offline(False)
    wait_until_saved(page)

    get_current_id(page)
    server.close()
    assert len(read_given_labels(project)) == 5
    names.append(answer_correctly(page))
    expect(connection_error).to_contain_text("1 answer is not saved yet")
    server.start()
    expect(connection_error).to_contain_text("This address no longer works")
    new_tab = page.context.new_page()
    new_tab.goto(server.url)
    expect(new_tab.locator("#notice")).to_contain_text("Sent 1 answer")
    assert get_current_id(new_tab) != get_current_id(page)
    wait_until_saved(page)
    assert read_given_labels(project) == {name: get_true_label(name) for name in names}
    assert count_changes(project) == 6


def test_cross_origin_page_cannot_read_or_answer(project, start_server, browser, tmp_path):
    address = start_server(project).url
    (tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    fetch_script = (
        """([url, options]) => fetch(url, options).then((reply) => reply.text(), () => "refused")"""
    )
    body = '{"id": "0001", "label": "dog", "annotator": "a", "request": "1"}'
    post = {"method": "POST", "body": body, "headers": {"Content-Type": "application/json"}}
    answer_url = address.replace("/?", "/api/answer?")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site, browser.new_context() as context:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
        for request in ([address, {}], [answer_url, post], [answer_url, post | {"mode": "no-cors"}]):
            assert page.evaluate(fetch_script, request) == "refused"
        assert count_changes(project) == 0
        page.goto(address)
        assert '"labeled_count":1' in page.evaluate(fetch_script, [answer_url, post])


def test_team_session_from_review_to_downloads(project, start_server, open_page, tmp_path):
    project.teach(get_true_labels(range(30)) | {"0003": "owl"}, annotator="a")
    server = start_server(project)
    page = open_page("b", server)
    rows = page.locator(".rows > li")
    colleague = open_page("d", server)
    leased_ids = {get_current_id(page), get_current_id(colleague)}
    assert len(leased_ids) == 2
    assert not leased_ids & {item.id for item in project.next(3)}
    project.release()
    colleague.close()
    (tmp_path / "sheet.csv").write_text("id,label\n0004,cat\n")
    assert main(["teach", str(project.path), str(tmp_path / "sheet.csv"), "--annotator", "c"]) == 0

    def accept_offer(row, name, verb="Label"):
        click_named(row, f"{verb} as {name}")
        expect(row).to_contain_text("Saved")

    click_named(page, "Review", "link")
    accept_offer(rows.filter(has_text="item 0003"), "cat")
    click_named(page, "Disagreements", "link")
    expect(rows).to_contain_text(["Tied: no labela: dog · c: cat"])
    accept_offer(rows, "dog", "Settle")
    assert read_given_labels(project) == get_true_labels(range(30))

    click_named(page, "Search", "link")
    page.get_by_role("searchbox").fill("ITEM 0089")
    press_key(page, "Enter")
    click_named(rows, "Label…")
    click_named(page, "cat", "option")
    click_named(page, "My answers", "link")
    expect(rows).to_contain_text(["0089", "0004", "0003"])
    click_named(rows.first, "Change…")
    click_named(page, "owl", "option")
    click_named(page, "Browse", "link")
    expect(rows.first).to_contain_text("% likely to be “cat”")
    accept_offer(rows.first, "cat")
    click_named(rows.first, "Undo")
    expect(page.locator("#notice")).to_contain_text("Took back “cat” for")
    assert read_given_labels(project) == get_true_labels([*range(30), 89])

    click_named(page, "Classes", "link")
    click_named(page, "Rename owl")
    page.get_by_label("New name").fill("bird")
    press_key(page, "Enter")
    click_named(page, "Merge bird")
    click_named(page, "cat", "option")
    click_named(page, "Merge")
    expect(page.locator(".classes .name")).to_have_text(["cat", "dog"])
    page.reload()
    for last in ("bird", "owl"):
        click_named(page, "Undo…")
        click_named(page, "Undo")
        expect(page.get_by_role("link", name=last)).to_be_visible()

    click_named(page, "Check", "link")
    expect(page.get_by_role("heading", name="Check")).to_be_visible()
    for _ in range(5):
        get_current_id(page)
        expect(page.locator(".choice")).to_have_text(["1cat", "2dog", "3owl"])
        answer_correctly(page)
    expect(page.locator(".tally")).to_have_text("31 of 90 labelled, 5 checked")
    assert project.status().labelled == 31

    click_named(page, "Progress", "link")
    measured = project.measure()
    interval = page.get_by_text("with 95% confidence").inner_text()
    bounds = [float(number) / 100 for number in re.findall(r"(\d+\.\d)%", interval)]
    assert bounds == pytest.approx([measured.low, round_bound_up(measured.high)], abs=0.0006)
    assert bounds[1] >= measured.high - 1e-9
    with page.expect_download() as download:
        click_named(page, "Download the report")
    assert download.value.suggested_filename == "job-report.html"
    assert "</html>" in download.value.path().read_text(encoding="utf-8")
    expect(page.get_by_role("heading", name="Suggestions that were right")).to_be_visible()
    with page.expect_download() as download:
        click_named(page, "Download the labels")
    with open(download.value.path(), newline="", encoding="utf-8-sig") as stream:
        assert [row["label"] for row in csv.DictReader(stream)] == project.export()["label"].tolist()


def test_image_session_on_phone(tmp_path, open_page):
    image = pytest.importorskip("PIL.Image")
    numbers, features, _ = generate_blobs(30)
    ids = [f"{number} #?&é.png" for number in numbers]
    for row, name in enumerate(ids):
        image.new("RGB", (100 + row, 80), "teal").save(tmp_path / name)
    project = Project.create(tmp_path / "job", features, items=pd.DataFrame({"id": ids}), classes=CLASSES)
    # As if an encoder had made the features.
    with project._workspace.open_transaction(write=True) as transaction:
        transaction.write_setting("encoder", {"kind": "image"})
        image_files.add_root(transaction, project.path, 0, tmp_path)
    page = open_page("a", Project(project.path), **PHONE)

    name = get_current_id(page)
    expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 100 + ids.index(name))
    page.get_by_role("button", name="dog").tap()
    wait_until_saved(page)
    assert read_given_labels(project) == {name: "dog"}

    for view in ("label", "check", "classes", "progress", "review/history"):
        open_view(page, view)
        expect(page.get_by_role("heading", level=1)).to_have_text(view.split("/")[0].title())
        expect(page.locator(".waiting")).to_have_count(0)
        assert page.locator("main").evaluate("main => main.scrollWidth") == PHONE["viewport"]["width"]
    expect(page.locator(".rows img")).to_have_js_property("naturalWidth", 100 + ids.index(name))
    (tmp_path / name).unlink()
    page.reload()
    expect(page.locator(".rows")).to_contain_text(f"The picture {name} could not be loaded.")
