"""PyTorch tensors as arguments and results."""

import numpy as np
import pytest

import sparseharmonic as sh
from tests.linalg.graphs import TORCH, compute_pseudoinverse, make_connected_graph, make_grid

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.parametrize("device", ["cpu", TORCH])


@pytest.mark.parametrize("shape", [(225,), (225, 3), (2, 225, 3)])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int64"])
def test_result_has_the_type_of_the_argument(device, shape, dtype):
    L = sh.Laplacian(make_grid(15), 0.1, device=device)
    b = torch.arange(np.prod(shape)).reshape(shape).remainder(7).to(getattr(torch, dtype))
    for function in (L.solve, L.__matmul__):
        expected = torch.from_numpy(function(b.double().numpy()))
        torch.testing.assert_close(
            function(b), expected.to(b.dtype if b.is_floating_point() else torch.float64)
        )


def test_first_and_second_derivatives(device):
    L = sh.Laplacian(make_connected_graph(6), 0.1, device=device)
    b = torch.linspace(-1, 1, 12, dtype=torch.float64).reshape(6, 2).requires_grad_()
    for function in (lambda b: L.solve(b, 1e-13), lambda b: L @ b, lambda b: b.T @ L):
        assert torch.autograd.gradcheck(function, b)
        assert torch.autograd.gradgradcheck(function, b)


def test_gradient_of_a_singular_solve_uses_the_pseudoinverse(device):
    L = sh.Laplacian(make_grid(15, 1), device=device)
    b, weights = (
        torch.arange(-112.0, 113, dtype=torch.float64, requires_grad=True),
        np.sin(np.arange(225)) + 2,
    )
    with torch.inference_mode():
        L.solve(b)
    (L.solve(b) @ torch.from_numpy(weights)).backward()
    np.testing.assert_allclose(
        b.grad.numpy(), compute_pseudoinverse(L.tocsr().toarray()) @ weights, atol=1e-6
    )
    b.grad = None
    L.solve(b).sum().backward()
    np.testing.assert_allclose(b.grad.numpy(), 0, atol=1e-9)


def test_centered_float32_tensor_is_consistent_with_a_singular_matrix(device):
    L = sh.Laplacian(make_grid(5), device=device)
    b = torch.from_numpy(np.random.default_rng(0).random((25, 16), np.float32))
    x = L.solve(centered := b - b.mean(0))
    torch.testing.assert_close(L @ x, centered)
    with pytest.raises(ValueError, match="no solution"):
        L.solve(centered + 1e-5)


def test_tensors_are_accepted_as_rows_weights_and_values(device):
    L, arguments = sh.Laplacian(make_grid(3), device=device), ([0, 8], [1.0, np.inf], [2.0, 3.0])
    expected, actual = (
        L.interpolator(rows, weights).extend(values)
        for rows, weights, values in (arguments, map(torch.tensor, arguments))
    )
    np.testing.assert_array_equal(actual, expected)


def test_numpy_cannot_read_device_arrays_in_these_tests(device):
    tensor = sh.Laplacian(make_grid(2), device=device) @ torch.ones(4)
    for call in (np.abs, lambda tensor: tensor @ np.ones(4), lambda tensor: tensor * np.ones(4)):
        with pytest.raises(pytest.fail.Exception, match="NumPy read a tensor"):
            call(tensor)


def test_invalid_tensors_raise(device):
    L = sh.Laplacian(make_grid(2), 1, device=device)
    with pytest.raises(ValueError, match="b must be finite"):
        L.solve(torch.full((4,), torch.nan))
    with pytest.raises(ValueError, match="b must have shape"):
        L.solve(torch.ones(5))
    with pytest.raises(ValueError, match="only b is differentiable"):
        L.shifted(torch.ones(4, requires_grad=True))
