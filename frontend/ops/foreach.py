"""`_foreach_NAME`: an operation applied along lists of tensors, as hand-written optimizers call it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from braze.core.recording.registry import described, publish
from braze.core.tensor.tensors import Tensor

WITH_IN_PLACE_FORM = (
    "abs add addcdiv addcmul ceil clamp_max clamp_min cos div exp floor lerp log log1p mul neg pow "
    "reciprocal round rsqrt sigmoid sign sin sqrt sub tanh"
)
METHODS = {
    **{name + end: name + end for name in WITH_IN_PLACE_FORM.split() for end in ("", "_")},
    **{name: name for name in ("copy_", "max", "norm", "zero_")},
    **{"maximum": "clamp_min", "maximum_": "clamp_min_", "minimum": "clamp_max", "minimum_": "clamp_max_"},
}


def _along_lists(name: str, method: str) -> Callable[..., Any]:
    def operation(tensors: Sequence[Tensor], /, *arguments: Any, **options: Any) -> Any:
        if name.startswith("addc") and len(arguments) == 3 and isinstance(arguments[2], Tensor):
            # This tensor holds a scale for each member of the lists.
            arguments = (*arguments[:2], arguments[2].tolist())
        lengths = {len(x) for x in (tensors, *arguments) if isinstance(x, (list, tuple))}
        if len(lengths) > 1 or not tensors:
            raise RuntimeError(f"_foreach_{name}: needs lists of one length above 0, not {sorted(lengths)}")
        results = []
        for position, tensor in enumerate(tensors):
            own = [x[position] if isinstance(x, (list, tuple)) else x for x in arguments]
            scale = {"value": own.pop()} if name.startswith("addc") and len(own) == 3 else {}
            results.append(getattr(tensor, method)(*own, **scale, **options))
        return tensors if name.endswith("_") else tuple(results)

    return described(f"Call `{method}` on each tensor of a list.")(operation)


for _name, _method in METHODS.items():
    publish(f"_foreach_{_name}", method=False)(_along_lists(_name, _method))
