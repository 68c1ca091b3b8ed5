"""Make a module's tensor a function of others: reading the attribute runs the function."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.nn.modules.container import ModuleDict, ModuleList
from braze.nn.modules.module import Module
from braze.nn.parameter import Parameter

_cache: dict[tuple[int, str], Any] | None = None


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor at most once in a block."""
    global _cache
    outer, _cache = _cache, {} if _cache is None else _cache
    try:
        yield
    finally:
        _cache = outer


@no_grad()
def _initial_inverse(step: Module, value: Any) -> Any:
    """At registration, a step that has no inverse starts from the tensor as it is."""
    with contextlib.suppress(NotImplementedError):
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    return value


class ParametrizationList(ModuleList):
    """The steps from `original`, or from `original0`, `original1` and so on, to the tensor."""

    def __init__(self, modules: Module | Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__([modules] if isinstance(modules, Module) else modules)
        self.unsafe = unsafe
        parts: Any = original
        for step in reversed(list(self)):
            parts = _initial_inverse(step, parts)
        self.is_tensor = isinstance(parts, Tensor)
        self.ntensors = 1 if self.is_tensor else len(parts)
        is_parameter = isinstance(original, Parameter)
        if self.is_tensor:
            # The very same object, so that an optimizer which holds it stays valid.
            original.data, parts = parts, [original]
        elif is_parameter:
            parts = [Parameter(part, original.requires_grad) for part in parts]
        for name, part in zip(self._names(), parts):
            (self.register_parameter if is_parameter else self.register_buffer)(name, part)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{n}" for n in range(self.ntensors)]

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        for step in reversed(list(self)):
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(f"cannot assign through {type(step).__name__}: it has no right_inverse")
            value = step.right_inverse(value)
        for name, part in zip(self._names(), [value] if self.is_tensor else value):
            getattr(self, name).data = part

    def forward(self) -> Any:
        values = [getattr(self, name) for name in self._names()]
        for step in self:
            values = [step(*values)]
        return values[0]


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    table = module._modules.get("parametrizations", ())
    return len(table) > 0 if tensor_name is None else tensor_name in table


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def _computed(name: str) -> property:
    def read(module: Module) -> Any:
        if _cache is None:
            return module.parametrizations[name]()
        if (id(module), name) not in _cache:
            _cache[id(module), name] = module.parametrizations[name]()
        return _cache[id(module), name]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _refuse_pickle(module: Module) -> None:
    raise RuntimeError(
        "a parametrized module cannot be pickled, as its class has no name; save its state_dict()"
    )


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    memo[id(module)] = twin = object.__new__(type(module))
    vars(twin).update(copy.deepcopy(vars(module), memo))
    return twin


def _reclass(module: Module, base: type) -> None:
    """Give the module a new class with its properties. The old one may also serve its deep copies."""
    members: dict[str, Any] = {name: _computed(name) for name in module.parametrizations}
    if not members:
        module.__class__ = base
        del module.parametrizations
        return
    members |= {"__getstate__": _refuse_pickle, "__deepcopy__": getattr(base, "__deepcopy__", _deep_copy)}
    module.__class__ = type(f"Parametrized{base.__name__}", (base,), members)


def register_parametrization(
    module: Any, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Any:
    parametrization.train(module.training)
    base, known = type_before_parametrizations(module), is_parametrized(module, tensor_name)
    if not known and {**module._parameters, **module._buffers}.get(tensor_name) is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {tensor_name!r}")
    before = getattr(module, tensor_name)
    shape, dtype = before.shape, before.dtype
    steps = (
        module.parametrizations[tensor_name]
        if known
        else ParametrizationList([parametrization], before, unsafe)
    )
    if not unsafe:
        after = parametrization(before) if known else steps()
        if not isinstance(after, Tensor) or (after.shape, after.dtype) != (shape, dtype):
            raise ValueError(
                f"a parametrization must give a {dtype} tensor of {list(shape)} unless unsafe=True"
            )
    if known:
        steps.append(parametrization)
        steps.unsafe |= unsafe
        return module
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    _reclass(module, base)
    return module


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: bool = True) -> Any:
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{tensor_name!r} of {type(module).__name__} is not parametrized")
    base, steps = type_before_parametrizations(module), module.parametrizations[tensor_name]
    if steps.is_tensor:
        tensor = steps.original
        if leave_parametrized:
            with no_grad():
                tensor.data = steps()
    elif leave_parametrized:
        tensor = steps()
        tensor = Parameter(tensor) if tensor.requires_grad else tensor
    else:
        raise ValueError(f"{tensor_name!r} is made from several tensors, so it has no original to restore")
    del module.parametrizations[tensor_name]
    _reclass(module, base)
    (module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer)(
        tensor_name, tensor
    )
    return module
