"""`opcheck`: does an operator keep the promises that its registrations make?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import braze
from braze.core.tensor.tensors import Tensor
from braze.library.dispatch import IMPLICIT, Definition, tensors_in
from braze.library.registration import overload_of

Values = dict[str, Any]


class OpCheckError(Exception):
    """An operator has failed one of `opcheck`'s tests."""


def _mapped(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(change, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_mapped(change, item) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _schema(definition: Definition, values: Values, **tolerances: Any) -> None:
    copies = _mapped(_copy, values)
    results = list(tensors_in([definition((), copies)]))
    may_alias = "(a" in str(definition.schema).partition("->")[2]
    for argument in definition.schema.arguments:
        for before, after in zip(tensors_in([values[argument.name]]), tensors_in([copies[argument.name]])):
            same = before.shape == after.shape and ((before == after) | (before != before)).all()
            if not (argument.is_write or same):
                raise RuntimeError(f"Argument {argument.name} is not defined as mutable but was mutated")
            if not may_alias and any(result._cell is after._cell for result in results):
                raise RuntimeError(
                    f"Argument {argument.name} is not defined to alias output but was aliasing"
                )


def _autograd_registration(definition: Definition, values: Values, **tolerances: Any) -> None:
    keys = definition.kernels
    if definition.opaque or "backward" in definition.rules or IMPLICIT in keys:
        return
    if not any(key.startswith("Autograd") for key in keys):
        copies = _mapped(lambda x: _copy(x).requires_grad_(x.requires_grad), values)
        if any(result.requires_grad for result in tensors_in([definition((), copies)])):
            raise RuntimeError("a result requires grad, but the operator has no autograd formula")


def _faketensor(definition: Definition, values: Values, **tolerances: Any) -> None:
    real, fake = (
        [(list(x.shape), x.dtype) for x in tensors_in([definition((), _mapped(change, values))])]
        for change in (_copy, lambda x: x.detach().to("meta"))
    )
    if real != fake:
        raise RuntimeError(f"the kernel returns {real}, but for meta tensors the operator returns {fake}")


def _both_passes(definition: Definition, values: Values, **tolerances: Any) -> None:
    """Check that results and gradients are the same on a second run, as a compiler may assume."""
    runs = []
    for _ in range(2):
        copies = _mapped(lambda x: _copy(x).requires_grad_(x.requires_grad), values)
        results = list(tensors_in([definition((), copies)]))
        inputs = [x for x in tensors_in(copies.values()) if x.requires_grad]
        totals = [x.sum() for x in results if x.requires_grad]
        runs.append(
            [*results, *(braze.autograd.grad(totals, inputs, materialize_grads=True) if totals else ())]
        )
    for first, second in zip(*runs):
        braze.testing.assert_close(first, second, equal_nan=True, **tolerances)


_TESTS = {
    "test_schema": _schema,
    "test_autograd_registration": _autograd_registration,
    "test_faketensor": _faketensor,
    "test_aot_dispatch_dynamic": _both_passes,
    "test_aot_dispatch_static": _both_passes,
}


def opcheck(
    op: Any,
    args: Sequence[Any],
    kwargs: Values | None = None,
    *,
    test_utils: str | Sequence[str] = tuple(_TESTS)[:4],
    raise_exception: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
) -> dict[str, Any]:
    """Try an operator on these arguments, and return "SUCCESS" or the error for each test."""
    overload = overload_of(op)
    definition = overload.definition
    arguments, options = definition.schema.bind(tuple(args), kwargs or {})
    values = dict(zip((argument.name for argument in definition.schema.arguments), arguments), **options)
    names = [test_utils] if isinstance(test_utils, str) else test_utils
    if unknown := set(names) - _TESTS.keys():
        raise ValueError(f"opcheck: expected tests among {list(_TESTS)}, but got {sorted(unknown)}")
    outcomes: dict[str, Any] = {}
    for name in names:
        try:
            _TESTS[name](definition, values, atol=atol, rtol=rtol)
            outcomes[name] = "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise OpCheckError(f"opcheck({overload}): {name} failed with {error}") from error
            outcomes[name] = error
    return outcomes
