"""The HTTP layer: routes, access control, and the listening server."""

import hmac
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import msgspec
from flask import Flask, Response, abort, jsonify, request
from waitress import create_server
from werkzeug.exceptions import HTTPException

from sparseharmonic.app.project import ProjectService
from sparseharmonic.app.web.api import ENDPOINTS, Api

MAX_REQUEST_BYTES = 65_536  # Applies to the body and to the headers separately.
MAX_CONNECTIONS = 500  # A browser opens six, and select() on Windows handles 512.
_THREAD_COUNT = 64  # Each request that waits for the model occupies a thread.
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The URL contains the token.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# On some Windows machines `mimetypes` gives scripts a wrong type, and browsers then refuse them.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
_STATIC_DIRECTORY = Path(__file__).parent / "static"


def create_app(api: Api, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    static_files = {path.name: path for path in _STATIC_DIRECTORY.iterdir() if path.suffix in _MEDIA_TYPES}

    @app.before_request
    def authorize_request() -> None:
        if request.endpoint == "serve_static_file":  # Static files contain no project data.
            return
        if not hmac.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "This address lacks the right token. Open the one that the server printed last.")
        if _is_cross_site():
            abort(403, "Requests from other sites are refused.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response

    @app.get("/")
    @app.get("/static/<name>")
    def serve_static_file(name: str = "index.html") -> Response:
        if (path := static_files.get(name)) is None:
            abort(404)
        return Response(path.read_bytes(), mimetype=_MEDIA_TYPES[path.suffix])

    @app.get("/image/<int(max=1000000000):row>")
    def serve_image(row: int) -> Response:
        if (thumbnail := api.load_thumbnail(row)) is None:
            abort(404, f"Row {row} has no image, or its file is missing.")
        return Response(thumbnail[0], mimetype=thumbnail[1])

    @app.post("/api/<name>")
    def serve_endpoint(name: str) -> Response:
        if name not in ENDPOINTS:
            abort(404)
        if not request.is_json:
            abort(415)
        body = msgspec.json.decode(request.get_data(), type=ENDPOINTS[name].schema)
        if body.project not in (None, api.project_key):  # The tab was opened on an earlier server.
            abort(
                409, "Another project is served here now. Serve this one again, or reload to open the other."
            )
        result = api.handle_request(name, body)
        return (
            Response(result, mimetype="application/octet-stream")
            if isinstance(result, bytes)
            else jsonify(result)
        )

    # The page retries an answer after status 403, 409 or 5xx, and drops it after any other.
    app.register_error_handler(HTTPException, lambda error: _build_error(error.description, error.code))
    error_type: type[Exception]
    for error_type in (ValueError, msgspec.DecodeError, RecursionError):
        app.register_error_handler(error_type, lambda error: _build_error(str(error), 400))
    for error_type in (OSError, MemoryError, RuntimeError, ImportError):
        app.register_error_handler(
            error_type, lambda error: _build_error(str(error) or type(error).__name__, 503)
        )
    return app


def _is_cross_site() -> bool:
    """Browsers send Sec-Fetch-Site only over TLS or to the loopback address, and Origin with every POST."""
    if (site := request.headers.get("Sec-Fetch-Site")) is not None:
        return site not in ("same-origin", "none")
    return request.origin is not None and urlsplit(request.origin).netloc != request.host


def _build_error(message: str, status: int) -> Response:
    return Response(message.encode(errors="replace"), status, mimetype="text/plain")


class Server:
    """Binds its socket on construction, and serves requests in ``run``. Port 0 selects a free port."""

    def __init__(self, service: ProjectService, host: str, port: int, token: str) -> None:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
        self._api = Api(service)
        self._waitress: Any = create_server(
            create_app(self._api, token),
            sockets=[listener],
            threads=_THREAD_COUNT,
            connection_limit=MAX_CONNECTIONS,
            asyncore_use_poll=True,
            max_request_body_size=MAX_REQUEST_BYTES,
            max_request_header_size=MAX_REQUEST_BYTES,
            ident="sparseharmonic",
        )
        address, port = listener.getsockname()[:2]
        self.is_loopback = address == "::1" or address.startswith("127.")
        hostname = (
            socket.gethostname() if address in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        )
        self.url = f"http://{hostname}:{port}/?{urlencode({'token': token})}"

    def run(self) -> None:
        """Serve until KeyboardInterrupt."""
        try:
            self._waitress.run()
        finally:
            self._waitress.close()
            self._api.jobs.shutdown()
