"""Autograd for symmetric linear maps that are computed outside PyTorch's graph."""

from collections.abc import Callable
from typing import Any

import torch


def attach_gradient(result: Any, argument: Any, apply_map: Callable[[Any], Any]) -> Any:
    """Return ``result`` as a tensor like ``argument``, and make it differentiable in ``argument``.

    ``apply_map`` applies the symmetric map to a tensor, and returns a tensor or a NumPy array. Higher
    derivatives work too. An integer ``argument`` gives a float64 result.
    """
    return _SymmetricMap.apply(argument, lambda _: result, apply_map)


class _SymmetricMap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, argument: Any, compute_result: Any, apply_map: Any) -> Any:
        context.apply_map = apply_map
        dtype = argument.dtype if argument.is_floating_point() else torch.float64
        return torch.as_tensor(compute_result(argument), dtype=dtype, device=argument.device).detach()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return _SymmetricMap.apply(gradients[0], context.apply_map, context.apply_map), None, None
