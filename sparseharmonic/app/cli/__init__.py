"""The ``sparseharmonic`` command."""

from sparseharmonic.app.cli.entry import main

__all__ = ["main"]
