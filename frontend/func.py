"""Function transforms, built on the tape. They nest, and ordinary autograd differentiates their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import braze
from braze.autograd.functional import jacobian_blocks, pull_back, push_forward, tracked
from braze.core.backward.history import history
from braze.core.tensor.modes import enable_grad, modes
from braze.core.tensor.tape import Leaf
from braze.core.tensor.tensors import Tensor
from braze.utils.nested import map_tensors, paths_in, tensors_in, with_tensors

Function = Callable[..., Any]
Positions = int | tuple[int, ...]


class _Run:
    """One call of a function, recorded from fresh stand-ins for its arguments."""

    def __init__(self, name: str, func: Function, primals: Any, has_aux: bool) -> None:
        given = tensors_in(primals)
        if not given or not all(tensor.dtype.is_floating_point for tensor in given):
            raise RuntimeError(f"{name}: can only differentiate by floating point tensors")
        outer = modes.grad_enabled
        with enable_grad():
            self.inputs = [tracked(tensor, outer) for tensor in given]
            self.primals = with_tensors(primals, self.inputs)
            result = func(self.primals)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError(f"{name}: with has_aux, the function must return a pair (output, aux)")
        self.output: Any = result[0] if has_aux else result
        self.aux: Any = result[1] if has_aux else None
        self.outputs = tensors_in(self.output)
        if not self.outputs:
            raise RuntimeError(f"{name}: the function must return tensors, not {type(self.output).__name__}")
        # Results need a history only if something outside, such as another transform, wants gradients.
        own = {tensor._edge for tensor in self.inputs}
        self.nested = outer and any(type(edge) is Leaf for edge in history(tensors_in(result)) - own)

    def released(self, tree: Any) -> Any:
        return tree if self.nested else map_tensors(lambda tensor: tensor.detach(), tree)

    def with_aux(self, has_aux: bool, *results: Any) -> Any:
        results += (self.released(self.aux),) * has_aux
        return results if len(results) > 1 else results[0]


def _run_at(name: str, func: Function, argnums: Positions, has_aux: bool, args: Any, kwargs: Any) -> _Run:
    positions = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-len(args) <= n < len(args) for n in positions) or len(set(positions)) != len(positions):
        raise RuntimeError(f"{name}: invalid argnums {argnums} for {len(args)} positional arguments")

    def call(chosen: Any) -> Any:
        arguments = list(args)
        for position, value in zip(positions, (chosen,) if isinstance(argnums, int) else chosen):
            arguments[position] = value
        return func(*arguments, **kwargs)

    primals = args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in positions)
    return _Run(name, call, primals, has_aux)


def _seeds(name: str, given: Any, partners: Any) -> list[Tensor]:
    """Tensors are paired by position, so even a dict's keys must come in the same order."""
    found, expected = paths_in(given), paths_in(partners)
    if found != expected:
        raise RuntimeError(
            f"{name} have the wrong structure: tensors at {found}, where {expected} are expected"
        )
    return tensors_in(given)


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Make a function that computes the gradient of `func`, and its value."""

    def transformed(*args: Any, **kwargs: Any) -> Any:
        run = _run_at("grad", func, argnums, has_aux, args, kwargs)
        if not isinstance(run.output, Tensor) or run.output.ndim:
            found = list(run.output.shape) if isinstance(run.output, Tensor) else type(run.output).__name__
            raise RuntimeError(f"grad: the function must return a 0-d tensor, not {found}")
        gradients = pull_back(run.outputs, run.inputs, [None], run.nested)
        return with_tensors(run.primals, gradients), run.with_aux(has_aux, run.released(run.output))

    return transformed


def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Make a function that computes the gradient of `func`."""

    def transformed(*args: Any, **kwargs: Any) -> Any:
        gradients, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return transformed


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Return a function's value, and a function from its results' gradients to its arguments'."""
    run = _Run("vjp", lambda arguments: func(*arguments), primals, has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        seeds = _seeds("vjp: the cotangents", cotangents, run.output)
        if create_graph is None:
            create_graph = modes.grad_enabled and (run.nested or any(seed.requires_grad for seed in seeds))
        gradients = pull_back(run.outputs, run.inputs, seeds, create_graph, retain_graph=retain_graph)
        return with_tensors(run.primals, gradients)

    return run.with_aux(has_aux, run.released(run.output), pull)


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """Return a function's value, and its derivative in the direction of the tangents."""
    run = _Run("jvp", lambda arguments: func(*arguments), primals, has_aux)
    seeds = _seeds("jvp: the tangents", tangents, primals)
    nested = run.nested or (modes.grad_enabled and any(seed.requires_grad for seed in seeds))
    pushed = push_forward(run.outputs, run.inputs, seeds, nested, strict)
    return run.with_aux(has_aux, run.released(run.output), with_tensors(run.output, pushed))


def jacrev(
    func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """Rows are computed one at a time, whatever `chunk_size` allows."""

    def transformed(*args: Any, **kwargs: Any) -> Any:
        run = _run_at("jacrev", func, argnums, has_aux, args, kwargs)
        blocks = jacobian_blocks(run.outputs, run.inputs, run.nested)
        return run.with_aux(
            has_aux, with_tensors(run.output, [with_tensors(run.primals, row) for row in blocks])
        )

    return transformed


def jacfwd(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """The same Jacobian as `jacrev`, and computed as it is."""
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """Make a function that computes the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)


def _dims_for(dims: Any, tree: Any) -> list[int | None]:
    """Return a dimension for each tensor in `tree`. One number or None stands for a whole branch."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tensors_in(tree))
    if not isinstance(tree, (tuple, list, dict)) or len(dims) != len(tree):
        raise ValueError(f"vmap: the dimensions {dims} do not match the structure of the values")
    keys = tree if isinstance(tree, dict) else range(len(tree))
    return [dim for key in keys for dim in _dims_for(dims[key], tree[key])]


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """Map over a dimension, with one call for each position."""
    if randomness not in ("error", "different"):
        raise NotImplementedError(f"vmap: randomness={randomness!r} is not supported")

    def transformed(*args: Any, **kwargs: Any) -> Any:
        pairs = list(zip(tensors_in(args), _dims_for(in_dims, args)))
        if not all(dim is None or -tensor.ndim <= dim < tensor.ndim for tensor, dim in pairs):
            raise ValueError(
                f"vmap: in_dims {in_dims} is out of range for {[list(x.shape) for x, _ in pairs]}"
            )
        sizes = {tensor.shape[dim] for tensor, dim in pairs if dim is not None}
        if len(sizes) != 1 or 0 in sizes:
            raise ValueError(f"vmap: the mapped dimensions need one size above zero, not {sorted(sizes)}")
        (count,) = sizes
        columns = [[tensor] * count if dim is None else tensor.unbind(dim) for tensor, dim in pairs]
        outer = modes.refuses_draws
        try:
            modes.refuses_draws = outer or randomness == "error"
            results = [func(*with_tensors(args, row), **kwargs) for row in zip(*columns)]
        finally:
            modes.refuses_draws = outer
        outputs = zip(zip(*map(tensors_in, results)), _dims_for(out_dims, results[0]))
        return with_tensors(results[0], [x[0] if dim is None else braze.stack(x, dim) for x, dim in outputs])

    return transformed


_ABSENT = object()


def _exchange(module: Any, name: str, tensor: Any) -> Any:
    """Put a tensor wherever the module keeps `name`, and return what was there."""
    holder = next((x for x in (module._parameters, module._buffers) if name in x), vars(module))
    if name not in holder and isinstance(getattr(type(module), name, None), property):
        original = getattr(module, name)
        setattr(module, name, tensor)
        return original
    if tensor is _ABSENT:
        return holder.pop(name, _ABSENT)
    original, holder[name] = holder.get(name, _ABSENT), tensor
    return original


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: dict[str, Tensor] | Sequence[dict[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors in place of its parameters and buffers.

    What the module assigns to one of them comes back in the dict, if a single dict was given.
    """
    parts = parameter_and_buffer_dicts
    pairs = [pair for part in ([parts] if isinstance(parts, dict) else parts) for pair in part.items()]
    given = dict(pairs)
    if len(given) != len(pairs):
        raise ValueError("functional_call: a name appears in more than one of the dicts")
    own = dict(module.named_parameters(remove_duplicate=False))
    own.update(module.named_buffers(remove_duplicate=False))
    if tie_weights:
        tied: dict[Tensor, Tensor] = {}
        for name in own.keys() & given.keys():
            if tied.setdefault(own[name], given[name]) is not given[name]:
                raise ValueError(f"functional_call: got different values for {name} and a weight tied to it")
        given |= {name: tied[tensor] for name, tensor in own.items() if tensor in tied}
    if strict and (odd := own.keys() ^ given.keys()):
        raise RuntimeError(f"functional_call: missing or unexpected keys {sorted(odd)}")
    saved = []
    try:
        for name, tensor in given.items():
            path, _, attribute = name.rpartition(".")
            owner = module.get_submodule(path)
            saved.append((name, owner, attribute, _exchange(owner, attribute, tensor)))
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **kwargs or {})
    finally:
        # Read before any is put back, since one module may be reached by several names.
        if isinstance(parts, dict):
            latest: dict[str, Any] = {name: getattr(owner, at, None) for name, owner, at, _ in saved}
            parts.update({name: tensor for name, tensor in latest.items() if name in parts})
        for _, owner, attribute, original in reversed(saved):
            _exchange(owner, attribute, original)


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters and the buffers of like models, stacked for `vmap` over `functional_call`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: needs one or more models, of one class and in one mode")

    def stacked(tables: list[dict[str, Tensor]]) -> dict[str, Any]:
        return {
            name: braze.stack([table[name].detach() for table in tables]).requires_grad_(first.requires_grad)
            for name, first in tables[0].items()
        }

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])
