"""Rebuilds a tensor that has attributes or a class of its own, under the name that files give that."""

from __future__ import annotations

from typing import Any

from braze.compat.spellings import extend
from braze.core.recording.overriding import new_leaf
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.tensors import Tensor as Tensor
from braze.storage import set_user_state


@shared_with_torch
def _rebuild_from_type_v2(func: Any, new_type: type[Tensor], args: Any, state: Any) -> Tensor:
    plain = func(*args)
    if not issubclass(new_type, Tensor) or not isinstance(plain, Tensor):
        raise RuntimeError(f"{new_type} is not a kind of tensor, or is not stored as one")
    return set_user_state(new_leaf(plain, new_type, plain.requires_grad), state)


extend(__name__)
