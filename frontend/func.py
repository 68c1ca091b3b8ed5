"""Function transforms. They nest, and ordinary autograd differentiates their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import braze
from braze.autograd.forward_ad import require_tangent
from braze.autograd.functional import pull_back, tracked
from braze.autograd.jacobians import by_rows
from braze.autograd.mapping import vmap as vmap
from braze.core.backward.history import history
from braze.core.tensor.modes import enable_grad, modes
from braze.core.tensor.nested import map_tensors, paths_in, tensors_in, with_tensors
from braze.core.tensor.tape import Leaf
from braze.core.tensor.tensors import Tensor, alias
from braze.core.transforms.batching import batch_levels
from braze.core.transforms.tangents import Tangents

Function = Callable[..., Any]
Positions = int | tuple[int, ...]


def _split(name: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(f"{name}: with has_aux, the function must return a pair (output, aux)")
    output, aux = result if has_aux else (result, None)
    if not tensors_in(output):
        raise RuntimeError(f"{name}: the function must return tensors, not {type(output).__name__}")
    return output, aux


class _Run:
    """One call of a function, recorded from fresh stand-ins for its arguments."""

    def __init__(self, name: str, func: Function, primals: Any, has_aux: bool) -> None:
        given = tensors_in(primals)
        if not given or not all(tensor.dtype.is_inexact for tensor in given):
            raise RuntimeError(f"{name}: can only differentiate by floating point tensors")
        outer = modes.grad_enabled
        with enable_grad():
            self.inputs = [tracked(tensor, outer) for tensor in given]
            self.primals = with_tensors(primals, self.inputs)
            result = func(self.primals)
        self.output, self.aux = _split(name, result, has_aux)
        self.outputs = tensors_in(self.output)
        # Results need a history only if something outside, such as another transform, wants gradients.
        own = {tensor._edge for tensor in self.inputs}
        self.keeps = outer and any(type(edge) is Leaf for edge in history(tensors_in(result)) - own)
        self.nested = self.keeps or (outer and any(level.tracked for level in batch_levels()))

    def released(self, tree: Any) -> Any:
        return tree if self.keeps else map_tensors(alias, tree)

    def with_aux(self, has_aux: bool, *results: Any) -> Any:
        results += (self.released(self.aux),) * has_aux
        return results if len(results) > 1 else results[0]


def _of_some(name: str, func: Function, argnums: Positions, args: Any, kwargs: Any) -> tuple[Function, Any]:
    """Return a function of just the chosen arguments, and those."""
    positions = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-len(args) <= n < len(args) for n in positions) or len(set(positions)) != len(positions):
        raise RuntimeError(f"{name}: invalid argnums {argnums} for {len(args)} positional arguments")

    def call(chosen: Any) -> Any:
        arguments = list(args)
        for position, value in zip(positions, (chosen,) if isinstance(argnums, int) else chosen):
            arguments[position] = value
        return func(*arguments, **kwargs)

    return call, args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in positions)


def _seeds(name: str, given: Any, partners: Any) -> list[Tensor]:
    """Tensors are paired by position, so even a dict's keys must come in the same order."""
    found, expected = paths_in(given), paths_in(partners)
    if found != expected:
        raise RuntimeError(
            f"{name} have the wrong structure: tensors at {found}, where {expected} are expected"
        )
    return tensors_in(given)


def _may_have_history(tensor: Tensor) -> bool:
    return tensor.requires_grad or bool(batch_levels())


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """Make a function that computes the gradient of `func`, and its value."""

    def transformed(*args: Any, **kwargs: Any) -> Any:
        run = _Run("grad", *_of_some("grad", func, argnums, args, kwargs), has_aux)
        if not isinstance(run.output, Tensor) or run.output.ndim:
            found = list(run.output.shape) if isinstance(run.output, Tensor) else type(run.output).__name__
            raise RuntimeError(f"grad: the function must return a 0-d tensor, not {found}")
        gradients = run.released(pull_back(run.outputs, run.inputs, [None], run.nested))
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
            create_graph = modes.grad_enabled and (run.nested or any(map(_may_have_history, seeds)))
        gradients = pull_back(run.outputs, run.inputs, seeds, create_graph, retain_graph=retain_graph)
        return with_tensors(run.primals, gradients)

    return run.with_aux(has_aux, run.released(run.output), pull)


def _pushed(
    name: str, func: Function, primals: Any, seeds: Sequence[Tensor], has_aux: bool, level: Tangents
) -> tuple[Any, list[Tensor | None], Any]:
    """Return the output, the tangents of its tensors, and the auxiliary result."""
    for primal, seed in zip(tensors_in(primals), seeds):
        require_tangent(name, primal, seed)
    with level:
        output, aux = _split(
            name, func(with_tensors(primals, map(level.dual, tensors_in(primals), seeds))), has_aux
        )
        tangents = [*map(level.tangent, tensors_in(output))]
        return map_tensors(level.primal, output), tangents, map_tensors(level.primal, aux)


def _or_zeros(output: Any, tangents: Sequence[Tensor | None]) -> list[Tensor]:
    return [braze.zeros_like(x) if own is None else own for x, own in zip(tensors_in(output), tangents)]


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """Return a function's value, and its derivative in the direction of the tangents."""
    seeds = _seeds("jvp: the tangents", tangents, primals)
    output, found, aux = _pushed("jvp", lambda given: func(*given), primals, seeds, has_aux, Tangents())
    if strict and any(x is None for x in found):
        raise RuntimeError("jvp: an output is independent of the inputs, which strict=True forbids")
    return (output, with_tensors(output, _or_zeros(output, found)), aux)[: 2 + has_aux]


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """Return a function's value, and a function from its arguments' tangents to its results'.

    The function runs once. Its tangents' history is transposed, and each later call goes back through that.
    """
    level = Tangents()
    level.always_tracked = True
    with enable_grad():
        leaves = [tracked(braze.zeros_like(x), False) for x in tensors_in(primals)]
    output, found, _ = _pushed("linearize", lambda given: func(*given), primals, leaves, False, level)
    with enable_grad():
        seeds = [tracked(braze.zeros_like(x), False) for x in tensors_in(output)]
        pulled = pull_back(_or_zeros(output, found), leaves, seeds, True)

    def push(*tangents: Any) -> Any:
        given = _seeds("linearize: the tangents", tangents, primals)
        for primal, tangent in zip(leaves, given):
            require_tangent("linearize", primal, tangent)
        nested = modes.grad_enabled and any(map(_may_have_history, given))
        return with_tensors(output, pull_back(pulled, seeds, given, nested))

    return output, push


def _require_real(name: str, *trees: Any) -> None:
    if any(x.dtype.is_complex for x in tensors_in(trees)):
        raise RuntimeError(f"{name}: expected all inputs and outputs to be real, but one is complex")


def jacrev(
    func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """Make a function that computes the Jacobian of `func`, by one backward pass for all its rows."""

    def transformed(*args: Any, **kwargs: Any) -> Any:
        run = _Run("jacrev", *_of_some("jacrev", func, argnums, args, kwargs), has_aux)
        _require_real("jacrev", run.inputs, run.outputs)
        blocks = by_rows(
            lambda seeds: pull_back(run.outputs, run.inputs, seeds, run.nested), run.outputs, chunk_size
        )
        rows = [with_tensors(run.primals, run.released(row)) for row in blocks]
        return run.with_aux(has_aux, with_tensors(run.output, rows))

    return transformed


def jacfwd(
    func: Function, argnums: Positions = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """Make a function that computes the Jacobian of `func`, by one forward pass for all its columns."""

    def transformed(*args: Any, **kwargs: Any) -> Any:
        call, primals = _of_some("jacfwd", func, argnums, args, kwargs)
        inputs, structure = tensors_in(primals), list[Any]()

        def push(seeds: list[Tensor]) -> list[Tensor]:
            output, found, aux = _pushed("jacfwd", call, primals, seeds, has_aux, Tangents())
            structure[:] = output, aux
            return _or_zeros(output, found) + tensors_in(aux)

        blocks = by_rows(push, inputs, randomness=randomness)
        output, aux = structure
        _require_real("jacfwd", inputs, output)
        count = len(tensors_in(output))
        rows = [
            with_tensors(
                primals,
                [
                    own.permute(*range(x.ndim, own.ndim), *range(x.ndim)) if own.ndim else own
                    for x, own in zip(inputs, row)
                ],
            )
            for row in list(zip(*blocks))[:count]
        ]
        # Every column has the same auxiliary result.
        firsts = [own[(0,) * inputs[0].ndim] for own in blocks[0][count:]]
        return (
            (with_tensors(output, rows), with_tensors(aux, firsts)) if has_aux else with_tensors(output, rows)
        )

    return transformed


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """Make a function that computes the second derivatives of `func`."""
    return jacfwd(jacrev(func, argnums), argnums, randomness="same")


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


def replace_all_batch_norm_modules_(root: Any) -> Any:
    """Make each batch norm use its batch's statistics alone, so that it writes to nothing under `vmap`."""
    for module in root.modules():
        if isinstance(module, braze.nn.modules.batchnorm._BatchNorm) and module.track_running_stats:
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
