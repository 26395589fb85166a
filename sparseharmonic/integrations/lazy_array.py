"""An array that is computed on first access."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sparseharmonic._utils.typing import FloatArray


class LazyArray(NDArrayOperatorsMixin):
    """Supports indexing, arithmetic, NumPy's functions and array methods. Only ``shape`` needs no computation."""

    def __init__(self, compute: Callable[[], FloatArray], shape: tuple[int, ...]) -> None:
        self._compute, self.shape = compute, shape

    @cached_property
    def _array(self) -> FloatArray:
        return self._compute()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(self._array, dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(_materialize_array, options["out"]))
        return getattr(ufunc, method)(*map(_materialize_array, inputs), **options)

    def __getitem__(self, key: Any) -> Any:
        return self._array[key]

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Copying and pickling probe for such names on an empty instance.
            raise AttributeError(name)
        return getattr(self._array, name)

    def __repr__(self) -> str:
        return repr(self._array)


def _materialize_array(value: Any) -> Any:
    return value._array if isinstance(value, LazyArray) else value
