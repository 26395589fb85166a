"""Validation of feature matrices, encoding of tables, texts and named sources, and parsing of numbers.

Names are imported on first use, so that the number parser is available without NumPy and SciPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
