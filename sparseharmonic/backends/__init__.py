"""Compute devices, and the array operations that the solver runs on each. Importing this loads no backend."""

from sparseharmonic.backends.device import create_backend, is_tensor, validate_device

__all__ = ["create_backend", "is_tensor", "validate_device"]
