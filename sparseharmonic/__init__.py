"""Active learning with Gaussian fields on sparse graphs.

The public names are imported on first use, so that ``--help`` and small jobs start quickly.
``__init__.pyi`` lists them, for type checkers and for the loader below.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
