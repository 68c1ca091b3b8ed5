"""Compare the gradients that autograd gives with finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from braze.autograd.functional import jacobian_blocks, pull_back, with_gradients
from braze.core.recording import host_memory
from braze.core.tensor.nested import tensors_in
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes

# These choose among PyTorch's further checks. braze always compares the whole Jacobian, in reverse mode.
IMPLIED = {"fast_mode", "nondet_tol", "check_undefined_grad", "check_grad_dtypes", "check_backward_ad"}


class GradcheckError(RuntimeError):
    """A gradient is wrong."""


def _double(tensor: Tensor) -> Any:
    return np.complex128 if tensor.dtype.is_complex else np.float64


def _values(tensors: Sequence[Tensor]) -> Any:
    return np.concatenate([np.zeros(0), *(host_memory.read(x).astype(_double(x)).ravel() for x in tensors)])


def _arguments(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)


def _float_outputs(result: Any) -> list[Tensor]:
    """A complex output counts as its two parts."""
    inexact = [tensor for tensor in tensors_in(result) if tensor.dtype.is_inexact]
    return [part for x in inexact for part in ((x.real, x.imag) if x.dtype.is_complex else (x,))]


def _differences(evaluate: Callable[[], Any], input: Tensor, eps: float) -> Any:
    """Return the Jacobian by `input`, which is nudged in place so that closures over it see the change."""
    data, original = input.data, _values([input])

    def slope(position: int, direction: complex) -> Any:
        sides = []
        for nudge in (eps, -eps):
            nudged = original.copy()
            nudged[position] += nudge * direction
            data.copy_(host_memory.from_array(nudged.reshape(input.shape)))
            sides.append(evaluate())
        return (sides[0] - sides[1]) / (2 * eps) * direction

    try:
        directions = (1, 1j) if input.dtype.is_complex else (1,)
        columns = [sum(slope(position, x) for x in directions) for position in range(input.numel())]
    finally:
        data.copy_(host_memory.from_array(original.reshape(input.shape)))
    return np.array(columns).T


@with_gradients
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    **checks: Any,
) -> bool:
    """Check a function's gradients against finite differences."""
    if unsupported := sorted(name for name, wanted in checks.items() if wanted and name not in IMPLIED):
        raise NotImplementedError(f"gradcheck: {', '.join(unsupported)} is not supported")
    arguments = _arguments(inputs)
    varied = [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]
    if not varied:
        raise ValueError("gradcheck needs at least one input tensor that requires grad")
    if any(tensor.dtype.to_real() is not dtypes.float64 for tensor in varied):
        warnings.warn("gradcheck is likely to fail on inputs that are not of double precision", stacklevel=3)
    outputs = _float_outputs(func(*arguments))
    # Outputs without a history are left out, unless all are so: then all must be constant.
    kept = [n for n, output in enumerate(outputs) if output.requires_grad] or range(len(outputs))
    blocks = jacobian_blocks([outputs[n] for n in kept], varied, False)

    def evaluate() -> Any:
        results = _float_outputs(func(*arguments))
        return _values([results[n] for n in kept])

    for position, input in enumerate(varied):
        numerical = _differences(evaluate, input, eps)
        analytical = _values([row[position] for row in blocks]).reshape(numerical.shape)
        if not np.allclose(analytical, numerical, rtol, atol):
            if raise_exception:
                raise GradcheckError(
                    f"Jacobian mismatch with respect to input {position}:\n"
                    f"numerical: {numerical}\nanalytical: {analytical}"
                )
            return False
    return True


@with_gradients
def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """Check the gradient of the gradient. The options are `gradcheck`'s."""
    arguments = _arguments(inputs)

    def differentiable(arguments: Sequence[Any]) -> list[Tensor]:
        return [output for output in tensors_in(func(*arguments)) if output.requires_grad]

    def gradient(*given: Any) -> Any:
        own, seeds = given[: len(arguments)], given[len(arguments) :]
        return pull_back(differentiable(own), [x for x in tensors_in(own) if x.requires_grad], seeds, True)

    if grad_outputs is None:
        grad_outputs = [
            x.new_empty(x.shape).uniform_(-1, 1).requires_grad_() for x in differentiable(arguments)
        ]
    result: bool = gradcheck(gradient, (*arguments, *_arguments(grad_outputs)), **options)
    return result
