"""The entry point: logging to stderr, and the mapping of exceptions to exit codes."""

import errno
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.parser import build_parser
from sparseharmonic.app.io.text import escape_controls

_PATH_ERRORS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")  # Data is UTF-8 whatever the locale.
    with _log_to_stderr():
        try:
            code = arguments.run(arguments)
            sys.stdout.flush()
            return int(code)
        except KeyboardInterrupt:
            log.info("interrupted")
            return exit_codes.INTERRUPTED
        except BrokenPipeError:
            _discard_stdout()
            return exit_codes.BROKEN_PIPE
        except OSError as error:
            _discard_stdout()
            log.error("%s", _format_os_error(error))
            return exit_codes.INVALID_INPUT if isinstance(error, _PATH_ERRORS) else exit_codes.SYSTEM_ERROR
        except ValueError as error:
            log.error("%s", error)
            return exit_codes.INVALID_INPUT
        except (MemoryError, ImportError, RuntimeError) as error:  # A failed solve raises RuntimeError.
            log.error("%s", str(error) or type(error).__name__)
            return exit_codes.SYSTEM_ERROR


def _format_os_error(error: OSError) -> str:
    message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    if error.errno == errno.EFBIG:
        message += (
            "; a file that was being written exceeds the size limit of its file system or of `ulimit -f`"
        )
    return message


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:

        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return "\n".join(prefix + line for line in escape_controls(record.getMessage()).split("\n"))


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _discard_stdout() -> None:
    """Prevent Python from flushing a closed or full stdout again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
