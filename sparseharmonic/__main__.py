"""``python -m sparseharmonic`` is the ``sparseharmonic`` command."""

import sys

from sparseharmonic.app.cli import main

if __name__ == "__main__":
    sys.exit(main())
