import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.app.project import Project, ProjectService
from tests.project.pools import CLASSES, generate_blobs, get_true_labels, write_pool

ANNOTATOR_KEY = "sparseharmonic person"
TIMEOUT_MS = int(os.environ.get("PAGE_TEST_TIMEOUT_MS", 120_000))  # The first query may compile kernels.
INTENTS = [
    "card_arrival",
    "card_swallowed",
    "pin_blocked",
    "top_up_failed",
    *(f"intent_{n}" for n in range(70)),
]


@pytest.fixture
def project(tmp_path):
    return Project.create(
        tmp_path / "job", write_pool(tmp_path / "pool.csv", 90), show="text", classes=CLASSES
    )


@pytest.fixture
def create_project(tmp_path):
    """Return a factory of projects whose first six rows are labeled, and whose texts cycle through ``texts``."""

    def create(extra_classes=(), texts=("item",), row_count=90):
        ids, features, _ = generate_blobs(row_count)
        items = pd.DataFrame({"id": ids, "text": [f"{texts[int(id) % len(texts)]} {id}" for id in ids]})
        project = Project.create(tmp_path / "job", features, items=items, classes=[*CLASSES, *extra_classes])
        project.teach(get_true_labels(range(6)))
        return project

    return create


@pytest.fixture
def labeled_project(create_project):
    return create_project()


@pytest.fixture
def intent_project(create_project):
    """A project with more classes than keys."""
    return create_project(INTENTS)


@pytest.fixture
def tags_project(tmp_path):
    features = np.random.default_rng(0).normal(size=(60, 3))
    project = Project.create(tmp_path / "job", features, target="tags", classes=["a", "b", "c"])
    project.teach({row: ["a"] + ["b"] * int(features[row, 0] > 0) for row in range(10)})
    return project


class ThreadServer:
    """The page's server on a thread of this process, so that a test can delay its responses."""

    def __init__(self, project):
        from werkzeug.serving import WSGIRequestHandler, make_server

        from sparseharmonic.app.web.api import Api

        class SilentHandler(WSGIRequestHandler):
            def log(self, *_):
                pass

        self._api, self._gates = Api(ProjectService(project.path)), {}
        self._server = make_server(
            "127.0.0.1", 0, self._handle_request, threaded=True, request_handler=SilentHandler
        )
        self.rotate_token()
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def rotate_token(self):
        """Change the token, which is all that a page observes of a restart."""
        from sparseharmonic.app.web.server import create_app

        token = secrets.token_hex(8)
        self._app = create_app(self._api, token)
        self.url = f"http://127.0.0.1:{self._server.port}/?token={token}"

    @contextmanager
    def block_requests(self, endpoint="api"):
        """Block the requests to one endpoint, by default to all, until the context exits."""
        gate = self._gates[endpoint] = threading.Event()
        try:
            yield
        finally:
            gate.set()

    def _handle_request(self, environ, start_response):
        for segment in self._gates.keys() & environ["PATH_INFO"].split("/"):
            self._gates[segment].wait()
        return self._app(environ, start_response)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._api.jobs.shutdown(wait=True)


class ProcessServer:
    """``sparseharmonic serve`` in a subprocess. A restart uses the same port."""

    def __init__(self, project):
        self._directory, self.port = project.path, 0
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "sparseharmonic", "serve", self._directory, "--port", str(self.port)],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"SPARSEHARMONIC_TOKEN": ""},
            # A background job inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        with self.process.stdout:
            self.url = self.process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:")
        self.port = urlsplit(self.url).port

    def close(self):
        self.process.kill()
        self.process.wait()


def provide_servers(server_class):
    pytest.importorskip("flask")
    servers = []

    def start_server(project):
        servers.append(server_class(project))
        return servers[-1]

    yield start_server
    for server in servers:
        server.close()


@pytest.fixture
def start_server():
    yield from provide_servers(ThreadServer)


@pytest.fixture
def start_server_process():
    yield from provide_servers(ProcessServer)


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")) is None:
        pytest.skip("chromium is not on the PATH")
    playwright.expect.set_options(timeout=TIMEOUT_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def browser_contexts(browser):
    """Return a getter of cached browser contexts, and the list of script errors and external requests in them.

    A context is slow to create, so tests share it. Each test has its own port, and therefore its own storage.
    """
    contexts, errors = {}, []

    def get_context(options):
        if (key := repr(options)) not in contexts:
            context = contexts[key] = browser.new_context(**options)
            context.set_default_timeout(TIMEOUT_MS)
            context.on("weberror", lambda error: errors.append(error.error))
            context.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
            context.on(
                "console", lambda message: "Security Policy" in message.text and errors.append(message.text)
            )
            context.new_page()  # Keeps the window open between tests.
        return contexts[key]

    return get_context, errors


@pytest.fixture
def open_page(start_server, browser_contexts):
    """Return a function that opens a project or a server in a new tab, as an annotator."""
    get_context, errors = browser_contexts
    used_contexts = set()

    def open_as(annotator, target, view="", **options):
        url = (start_server(target) if isinstance(target, Project) else target).url
        used_contexts.add(context := get_context(options))
        page = context.new_page()
        page.add_init_script(
            f"sessionStorage['{ANNOTATOR_KEY}'] ??= localStorage['{ANNOTATOR_KEY}'] = {json.dumps(annotator)}"
        )
        page.goto(url + (view and f"#{view}"))
        return page

    errors.clear()
    yield open_as
    for context in used_contexts:
        context.set_offline(False)
        for page in context.pages[1:]:
            page.close()
    assert errors == []
