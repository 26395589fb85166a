"""Progress of long steps goes to the ``sparseharmonic`` logger at level INFO."""

import logging

log = logging.getLogger("sparseharmonic")
