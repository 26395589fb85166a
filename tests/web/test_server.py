import http.client
import itertools
import signal
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

pytest.importorskip("flask")

from sparseharmonic.app import web
from sparseharmonic.app.cli import main
from sparseharmonic.app.project import ProjectService
from sparseharmonic.app.project.session import LEASE_SECONDS
from sparseharmonic.app.web.api import ENDPOINTS, Api
from sparseharmonic.app.web.server import MAX_REQUEST_BYTES, create_app
from tests.project.pools import CLASSES, read_given_labels

ANSWER = {"id": "0001", "label": "dog", "annotator": "a", "request": "1"}


@pytest.fixture
def api(project):
    api = Api(ProjectService(project.path))
    yield api
    api.jobs.shutdown(wait=True)


@pytest.fixture
def client(api):
    return create_app(api, "secret").test_client()


@pytest.fixture
def call_api(client):
    """Return a function that polls an endpoint until it has a result, as the page does."""
    request_keys = itertools.count(100)

    def call(endpoint, /, **fields):
        fields = {"request": str(next(request_keys))} | fields
        while True:
            response = client.post(f"/api/{endpoint}?token=secret", json=fields)
            if "waiting" not in (response.json or {}):
                return response

    return call


def test_project_data_requires_token(client, project):
    for query in ("", "?token=", "?token=secre", "?token=secrets", "?token=%C3%A9"):
        responses = [client.get("/image/0" + query)]
        responses += [client.post(f"/api/{name}{query}", json=ANSWER) for name in ENDPOINTS]
        assert {response.status_code for response in responses} == {403}
    assert project.answers() == []
    page = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert page.data == (Path(web.__file__).parent / "static" / "index.html").read_bytes()
    for path in (
        "/static/../server.py",
        "/static/..%2Fserver.py",
        "/image/pool.csv",
        "/image/0",
        "/image/90",
    ):
        assert client.get(path + "?token=secret").status_code == 404


def test_cross_site_request_is_rejected_despite_token(client, project):
    url = "/api/answer?token=secret"
    for headers in ({"Sec-Fetch-Site": "same-site"}, {"Origin": "http://localhost:1"}, {"Origin": "null"}):
        assert client.post(url, json=ANSWER, headers=headers).status_code == 403
    assert client.post(url, data=ANSWER).status_code == 415
    assert "Access-Control-Allow-Origin" not in client.options(url).headers
    assert project.answers() == []
    assert client.post(url, json=ANSWER, headers={"Origin": "http://localhost"}).status_code == 200
    assert read_given_labels(project) == {"0001": "dog"}


def test_invalid_fields_return_status_400(client, call_api, project):
    valid_fields = ANSWER | {"count": 1, "ids": [], "query": "x", "name": "cat", "target": "cat", "text": "1"}
    for endpoint, field in [
        *(("answer", field) for field in [*ANSWER, "settle", "new"]),
        *[
            ("undo_edit", "change"),
            ("next", "count"),
            ("renew", "ids"),
            ("search", "query"),
            ("add_class", "name"),
        ],
        *[("explain", "id"), ("parse_number", "text")],
    ]:
        for value in (None, 1.5, {}, [[]], " ", "\ud800", 10**6):
            response = call_api(endpoint, **valid_fields | {field: value})
            assert (response.status_code, response.mimetype) == (400, "text/plain"), (endpoint, field, value)
    assert "<= 200 - at `$.annotator`" in call_api("validate_annotator", annotator="x" * 201).text
    for body in ("[]", "{", "[" * 50_000):
        assert (
            client.post("/api/answer?token=secret", data=body, content_type="application/json").status_code
            == 400
        )
    assert (project.answers(), project.classes) == ([], CLASSES)


def test_leases_are_exclusive_and_expire(call_api, project, monkeypatch):
    def get_ids(name, **fields):
        return {item["id"] for item in call_api(name, **fields).json["items"]}

    first_ids, second_ids = get_ids("next", count=3, annotator="a"), get_ids("next", count=3, annotator="b")
    assert len(first_ids | second_ids) == 6
    later = time.time() + LEASE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert get_ids("renew", ids=list(second_ids), annotator="b") == second_ids
    assert first_ids <= {item.id for item in project.next(90, annotator="c")}
    assert get_ids("renew", ids=list(first_ids), annotator="a") == set()


def test_solve_does_not_block_answers(api, client, call_api, project):
    started, solved = threading.Event(), threading.Event()
    api.jobs.submit_model_task("solving", lambda: (started.set(), solved.wait()))
    fields = {"count": 2, "annotator": "a", "request": "one"}
    try:
        started.wait()
        response = client.post("/api/next?token=secret", json=fields)
        assert response.json == {"waiting": "Waiting for the model, which is solving…"}
        assert call_api("answer", **ANSWER).json["project"]["labeled_count"] == 1
    finally:
        solved.set()
    while "waiting" in (response := client.post("/api/next?token=secret", json=fields).json):
        pass
    assert len(response["items"]) == len(project.pending()) == 2


def test_disk_error_returns_status_503(call_api, project, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError("the disk is full")

    monkeypatch.setattr(ProjectService, "record_answer", raise_disk_full)
    response = call_api("answer", **ANSWER)
    assert (response.status_code, response.text) == (503, "the disk is full")


def test_export_has_byte_order_mark(call_api, project):
    assert (
        call_api("export").text == "the model has nothing to go on yet; answer some items under Label first"
    )
    project.teach({"0000": "café"})
    assert call_api("export").data.startswith(b"\xef\xbb\xbfid,label,confidence,source\n0000,caf\xc3\xa9,")


def test_serve_command_handles_limits_and_sigint(start_server_process, project, capsys, monkeypatch):
    server = start_server_process(project)
    with ExitStack() as stack:
        for _ in range(50 * 6):
            connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=25)
            stack.enter_context(closing(connection)).request("GET", "/static/icon.svg")
            assert connection.getresponse().read().startswith(b"<svg")

    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    # The body is never sent, so the server must reject it from the header alone.
    headers = {"Content-Length": str(10**9)}
    connection.request("POST", "/api/answer?" + urlsplit(server.url).query, headers=headers)
    with connection.getresponse() as response:
        assert response.status == 413
        assert str(MAX_REQUEST_BYTES) in response.read().decode()

    assert main(["serve", str(project.path), "--port", str(server.port)]) == 3
    assert "is in use; choose another with --port" in capsys.readouterr().err
    monkeypatch.setenv("SPARSEHARMONIC_TOKEN", "short")
    assert main(["serve", str(project.path)]) == 1
    assert "at least 16 characters" in capsys.readouterr().err

    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(120) == 0
