"""`backward`, `grad`, and the autograd attributes of a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from braze.autograd.inspection import GradientEdge, proxy_of, tensor_at
from braze.core.backward.engine import accumulate, as_tensor, run_backward, unit_seed
from braze.core.recording import host_memory
from braze.core.recording.applying import edge_of
from braze.core.recording.registry import attach, attribute, method
from braze.core.tensor.levels import wrapping
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Edge, Leaf
from braze.core.tensor.tensors import Cell, Tensor, alias, rebind
from braze.utils.hooks import RemovableHandle, add_hook

Tensors = Tensor | GradientEdge | Sequence[Tensor | GradientEdge]
Seeds = Tensor | Sequence[Tensor | None] | None

# The next `backward()` takes these, and runs inside the `watch(roots)` of each that is still alive.
watchers: list[ref[Any]] = []


def _listed(tensors: Any) -> list[Any]:
    return list(map(tensor_at, [tensors] if isinstance(tensors, (Tensor, GradientEdge)) else tensors))


def _edges(tensors: Sequence[Tensor], role: str) -> list[Edge]:
    edges = []
    for position, tensor in enumerate(tensors):
        if (edge := edge_of(tensor)) is None:
            raise RuntimeError(
                f"element {position} of {role} does not require grad and does not have a grad_fn"
            )
        edges.append(edge)
    return edges


def _seed(output: Tensor, given: Tensor | None, create_graph: bool) -> Any:
    create_graph = create_graph or bool(modes.levels)
    if given is None:
        if output._layout.numel != 1:
            raise RuntimeError(
                f"grad can be implicitly created only for scalar outputs, not for shape {list(output.shape)}"
            )
        if output._layout.dtype.is_complex:
            raise RuntimeError(
                f"grad can be implicitly created only for real scalar outputs, not {output.dtype}"
            )
        node = unit_seed(output._layout)
        return as_tensor(node) if create_graph else node
    if given.shape != output.shape or given.device != output.device:
        raise RuntimeError(
            f"Mismatch in shape or device: the gradient is {list(given.shape)} on {given.device} "
            f"and the output is {list(output.shape)} on {output.device}"
        )
    return given.to(output.dtype) if create_graph else host_memory.dense_node(alias(given).to(output.dtype))


def _run(
    outputs: Tensors, given: Seeds, retain_graph: bool | None, create_graph: bool, wanted: set[Edge] | None
) -> dict[Edge, Any]:
    tensors = _listed(outputs)
    seeds = [None] * len(tensors) if given is None else _listed(given)
    if len(seeds) != len(tensors):
        raise RuntimeError(f"got {len(tensors)} tensors and {len(seeds)} gradients")
    roots = _edges(tensors, "tensors")
    seeds = [_seed(tensor, seed, create_graph) for tensor, seed in zip(tensors, seeds)]
    retain_graph = create_graph if retain_graph is None else retain_graph
    return run_backward(roots, seeds, retain_graph, create_graph, wanted)


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of each leaf, or only of `inputs`."""
    while watchers:
        if (watcher := watchers.pop()()) is not None:
            with watcher.watch(_edges(_listed(tensors), "tensors")):
                return backward(tensors, grad_tensors, retain_graph, create_graph, inputs)
    if inputs is None:
        _run(tensors, grad_tensors, retain_graph, create_graph, None)
        return
    targets = _listed(inputs)
    if not targets:
        raise RuntimeError("'inputs' argument to backward() cannot be empty.")
    owners = dict(zip(_edges(targets, "inputs"), targets))
    for edge, gradient in _run(tensors, grad_tensors, retain_graph, create_graph, set(owners)).items():
        accumulate(owners[edge], gradient)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient of `outputs` by each of `inputs`, leaving `.grad` alone."""
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported")
    if is_grads_batched:
        from braze.autograd.mapping import vmap

        def of_sample(seeds: Any) -> Any:
            return grad(
                outputs,
                inputs,
                seeds,
                retain_graph,
                create_graph,
                True,
                allow_unused,
                False,
                materialize_grads,
            )

        if grad_outputs is None:
            raise RuntimeError("grad: is_grads_batched needs grad_outputs")
        return vmap(of_sample)(_listed(grad_outputs))  # type: ignore[no-any-return]
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True cannot go with allow_unused=False")
    targets = _listed(inputs)
    edges = _edges(targets, "inputs")
    captured = _run(outputs, grad_outputs, retain_graph, create_graph, set(edges))
    if not (allow_unused or materialize_grads) and any(edge not in captured for edge in edges):
        raise RuntimeError(
            "One of the differentiated Tensors appears to not have been used in the graph. "
            "Set allow_unused=True if this is the desired behavior."
        )

    def unused(x: Tensor) -> Tensor | None:
        return x.new_zeros(x.shape).requires_grad_(create_graph) if materialize_grads else None

    return tuple(
        as_tensor(captured[edge]) if edge in captured else unused(x) for edge, x in zip(edges, targets)
    )


def _backward_method(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add this tensor's gradients to the `grad` of each leaf behind it."""
    edge = edge_of(self)
    if edge is None or create_graph or inputs is not None or watchers:
        backward(self, gradient, retain_graph, create_graph, inputs)
    else:
        run_backward((edge,), (_seed(self, gradient, False),), bool(retain_graph), False)


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Say whether backward passes are to compute this tensor's gradient."""
    edge = edge_of(self)
    if requires_grad and edge is None:
        if not self.dtype.is_inexact:
            raise RuntimeError(
                f"only tensors of floating point or complex dtype can require gradients, not {self.dtype}"
            )
        # Hooks outlive a spell without gradients.
        self._edge, self._base = self.__dict__.pop("_idle_edge", None) or Leaf(self), None
    elif not requires_grad and edge is not None:
        if type(edge) is not Leaf:
            raise RuntimeError(
                "you can only change requires_grad flags of leaf variables; use detach() instead"
            )
        self._idle_edge, self._edge = edge, None
    return self


@method
def detach(self: Tensor) -> Tensor:
    """Return a tensor on the same storage, with no history."""
    found = None if self._cell.node is not None else wrapping(self._cell)
    result: Tensor = alias(self) if found is None else found.detached(self)
    return result


@method
def detach_(self: Tensor) -> Tensor:
    """Drop this tensor's history."""
    if self._base is not None:
        raise RuntimeError("Can't detach views in-place. Use detach() instead.")
    if wrapping(self._cell) is not None:
        self._cell = detach(self)._cell
    self._edge = None
    return self


@attribute
def is_leaf(self: Tensor) -> bool:
    """Whether no recorded call made this tensor."""
    edge = edge_of(self)
    return edge is None or type(edge) is Leaf


@attribute
def grad_fn(self: Tensor) -> Any:
    """The recorded call that made this tensor, or None."""
    edge = edge_of(self)
    return None if edge is None or type(edge) is Leaf else proxy_of(edge)


def _data(self: Tensor) -> Tensor:
    """The same storage with no history, whose writes the tape does not count."""
    result = detach(self)
    result._counter = Cell()
    result._counter.version = 0
    return result


def _set_data(self: Tensor, source: Tensor) -> None:
    if not isinstance(source, Tensor):
        raise TypeError(f"data must be a tensor, not {type(source).__name__}")
    if self._edge is not None and not source.dtype.is_inexact:
        raise RuntimeError("data set to a tensor that requires gradients must be floating point")
    if source._cell is self._cell:
        self._layout, self._starts = source._layout, source._starts
    else:
        rebind(self, source)


def _set_grad(self: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None:
        if not isinstance(gradient, Tensor):
            raise TypeError(f"assigned grad expected to be a Tensor or None, not {type(gradient).__name__}")
        if gradient._layout.type is not self._layout.type:
            raise RuntimeError(
                f"assigned grad is {gradient.dtype} {list(gradient.shape)} on {gradient.device}, "
                f"but the tensor is {self.dtype} {list(self.shape)} on {self.device}"
            )
    self._grad = gradient


def _hooks_of(tensor: Tensor, purpose: str) -> dict[Any, Any]:
    edge = edge_of(tensor)
    if edge is None:
        raise RuntimeError(f"cannot {purpose} on a tensor that doesn't require gradient")
    if edge.hooks is None:
        edge.hooks = {}
    return edge.hooks


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` on each gradient of this tensor. It may return another."""
    return add_hook(_hooks_of(self, "register a hook"), hook)


@method
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook` on this leaf each time that its `grad` has been added to."""
    if type(self._edge) is not Leaf:
        raise RuntimeError("post accumulate grad hooks need a leaf tensor that requires grad")
    return add_hook(self._edge.after_hooks, hook)


@method
def retain_grad(self: Tensor) -> None:
    """Fill `grad`, although this tensor is not a leaf."""
    hooks = _hooks_of(self, "retain_grad")
    if type(self._edge) is not Leaf:
        hooks["retain"], self.retains_grad = ref(self), True


def _get_grad(self: Tensor) -> Tensor | None:
    """The gradient that backward passes have added up, or None."""
    return self._grad


def _requires_grad(self: Tensor) -> bool:
    """Whether backward passes reach this tensor."""
    return edge_of(self) is not None


attach(
    backward=_backward_method,
    data=property(_data, _set_data),
    grad=property(_get_grad, _set_grad, lambda self: _set_grad(self, None)),
    requires_grad=property(_requires_grad, requires_grad_),  # type: ignore[arg-type]
)
