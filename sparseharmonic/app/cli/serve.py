"""``serve``: the labeling page."""

import errno
import os
import secrets
import sys
from argparse import ArgumentTypeError, Namespace
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.common import add_command, open_project

_TOKEN_VARIABLE = "SPARSEHARMONIC_TOKEN"
_MIN_TOKEN_LENGTH = 16


def add_parsers(commands: Any) -> None:
    parser = add_command(commands, "serve", _run_serve, "label in the browser, alone or as a small team")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to bind; 0.0.0.0 accepts other hosts (default: 127.0.0.1)",
    )
    parser.add_argument(
        "--port", type=_parse_port, default=8765, help="0 selects a free port (default: 8765)"
    )


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65_535:
        raise ArgumentTypeError(f"expected an integer from 0 to 65535, got {text!r}")
    return int(text)


def _raise_open_file_limit(count: int) -> None:
    """Each connection uses a file descriptor, and the default soft limit on macOS is 256."""
    if sys.platform != "win32":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft_limit < count:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(count, hard_limit) if hard_limit > 0 else count, hard_limit)
            )


def _run_serve(arguments: Namespace) -> int:
    try:
        from sparseharmonic.app.web.server import MAX_CONNECTIONS, Server
    except ModuleNotFoundError as error:
        raise ImportError(
            f"the page needs {error.name}; install sparseharmonic with its [web] extra"
        ) from error

    token = os.environ.get(_TOKEN_VARIABLE) or secrets.token_hex(24)
    if len(token) < _MIN_TOKEN_LENGTH:
        raise ValueError(
            f"{_TOKEN_VARIABLE} must have at least {_MIN_TOKEN_LENGTH} characters, got {len(token)}"
        )
    project = open_project(arguments)
    _raise_open_file_limit(2 * MAX_CONNECTIONS)
    try:
        server = Server(project, arguments.host, arguments.port, token)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise OSError(f"port {arguments.port} is in use; choose another with --port") from error
    if not server.is_loopback:
        log.warning(
            "other machines can connect, and nothing is encrypted; use this on a network that you trust"
        )
    log.info("open this address, with which anyone can read and label the project; Ctrl-C stops the server")
    print(server.url, flush=True)
    server.run()
    return exit_codes.SUCCESS
