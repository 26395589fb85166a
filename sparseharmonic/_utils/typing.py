"""Names for the array types that cross layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
LabelArray = NDArray[Any]
BoolArray = NDArray[np.bool_]
