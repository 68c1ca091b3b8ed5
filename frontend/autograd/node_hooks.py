"""Hooks on one call of the tape, which see its gradients arranged as PyTorch's operation has them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from braze.core.backward import engine
from braze.core.recording import host_memory
from braze.core.recording.derivative import Derivative
from braze.core.tensor.tape import Entry
from braze.core.tensor.tensors import Tensor

Table = dict[Any, Callable[..., Any]]

# PyTorch's operation has a place for each of its inputs, even one that is absent or a number.
_PLACES = {
    **dict.fromkeys(("add", "sub", "mul", "div", "dropout"), 2),
    **dict.fromkeys(("batch_norm", "group_norm", "layer_norm"), 3),
    **{f"conv{kind}{rank}d": 3 for kind in ("", "_transpose") for rank in (1, 2, 3)},
}


def run_hooks(hooks: Any, gradients: tuple[Any, ...], *rest: Any) -> tuple[Any, ...]:
    """Pass gradients through hooks, each of which may return others in their place."""
    for hook in list(hooks):
        if (result := hook(gradients, *rest)) is not None:
            if len(result) != len(gradients):
                raise RuntimeError(f"a backward hook returned {len(result)} gradients, not {len(gradients)}")
            gradients = tuple(result)
    return gradients


def _places(rule: Any) -> list[int]:
    """Return, for each input of PyTorch's operation, its position among this call's."""
    count = rule.input_count
    if type(rule) is not Derivative:
        return list(range(count))
    if rule.name == "linear" and count == 3:
        return [2, 0, 1]
    if rule.name == "embedding":
        return [1]  # The indices have no place.
    if rule.name == "batch_norm" and count > 3:
        return [0, 3, 4]  # The running statistics lie between.
    return list(range(max(count, _PLACES.get(rule.name, 0))))


def _shape_before_view(rule: Any) -> Sequence[int] | None:
    """If PyTorch ends this call with a view, which is then the operation hooked, return what it views."""
    if type(rule) is not Derivative:
        return None
    shape = rule.call.result_layouts[0].shape
    if rule.name == "linear" and len(shape) not in (0, 2):
        return (-1, shape[-1])
    if rule.name.startswith("conv") and rule.name in _PLACES and len(shape) < len(rule.call.layouts[1].shape):
        return (1, *shape)
    return None


def _checked(hooks: Table, gradients: tuple[Any, ...], *rest: Any) -> tuple[Any, ...]:
    replaced = run_hooks(hooks.values(), gradients, *rest)
    for old, new in zip(gradients, replaced):
        if old is not None and new is not None and (old.shape, old.dtype) != (new.shape, new.dtype):
            raise RuntimeError(
                f"a hook changed a gradient from {old.dtype} {list(old.shape)} "
                f"to {new.dtype} {list(new.shape)}"
            )
    return replaced


class HookedLeaf:
    """The hooks around the step that adds to a leaf's `grad`."""

    def __init__(self) -> None:
        self.before: Table = OrderedDict()
        self.after: Table = OrderedDict()
        self.metadata: dict[Any, Any] = {}

    def accumulate(self, leaf: Tensor, gradient: Any) -> None:
        (given,) = outputs = _checked(self.before, (original := engine.as_tensor(gradient),))
        if given is not None:
            if given is not original:
                gradient = given if isinstance(gradient, Tensor) else host_memory.dense_node(given)
            engine.accumulate(leaf, gradient, hooked=False)
        run_hooks(self.after.values(), (), outputs)


class HookedRule:
    """Takes the place of an entry's rule, so that entries without hooks pay nothing for them."""

    def __init__(self, rule: Any) -> None:
        self.rule = rule
        self.before: Table = OrderedDict()
        self.after: Table = OrderedDict()
        self.metadata: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rule, name)

    def backward(self, entry: Entry, gradients: list[Any]) -> list[Any]:
        rule = self.rule
        derived = type(rule) is Derivative
        # A derived rule may have further results, which only its own gradient reads.
        shown = [at for at, gradient in enumerate(gradients) if gradient is not None or not derived]
        outputs = _checked(self.before, tuple(gradients[at] for at in shown))
        viewed = _shape_before_view(rule) if outputs[0] is not None else None
        if viewed is not None:
            (inner,) = _checked(self.after, (outputs[0].reshape(viewed),), outputs)
            outputs = (None if inner is None else inner.reshape(outputs[0].shape), *outputs[1:])
        gradients = list(map(dict(zip(shown, outputs)).get, range(len(gradients))))
        if all(gradient is None for gradient in gradients):
            return [None] * len(entry.edges)
        results = engine._derived(entry, rule, gradients) if derived else rule.backward(entry, gradients)
        return results if viewed is not None else self._after(dict(zip(rule.needed, results)), outputs)

    def _after(self, inputs: dict[int, Any], outputs: tuple[Any, ...]) -> list[Any]:
        def transpose_weight() -> None:
            if type(self.rule) is Derivative and self.rule.name == "linear" and inputs.get(1) is not None:
                inputs[1] = inputs[1].t()

        places = _places(self.rule)
        transpose_weight()
        inputs.update(zip(places, _checked(self.after, tuple(map(inputs.get, places)), outputs)))
        transpose_weight()
        return [inputs[position] for position in self.rule.needed]


def hooks_of(entry: Entry) -> HookedRule:
    if not isinstance(entry.rule, HookedRule):
        entry.rule = HookedRule(entry.rule)
    return entry.rule
