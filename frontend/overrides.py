"""`__torch_function__` for those who write modes, tensor look-alikes and overridable functions."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import braze
from braze.core.recording import detours, overriding, registry
from braze.core.recording.overriding import active_mode, answering, overriders, state
from braze.core.tensor.tensors import Tensor

_MODULES = ("nn.functional", "nn.init", "linalg", "fft", "special")
# These make a tensor from no other, so only a mode can answer for them.
_FACTORIES = (
    "arange as_tensor asarray bartlett_window blackman_window empty empty_permuted empty_strided eye full "
    "hamming_window hann_window kaiser_window linspace logspace ones promote_types can_cast rand randint "
    "randn randperm range scalar_tensor tensor tril_indices triu_indices zeros"
)

for _function in (braze.autograd.backward, braze.autograd.grad):
    overriding.show_to_modes(_function, takes_tensors=False)


class TorchFunctionMode:
    """Within a `with` block, `__torch_function__` answers for every public function and Tensor member."""

    def __init__(self) -> None:
        pass

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must implement __torch_function__")

    def __enter__(self) -> Self:
        detours.push(self)
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        detours.pop()

    @classmethod
    def push(cls, *arguments: Any, **options: Any) -> Self:
        """The older way to make a mode for a `with` statement."""
        return cls(*arguments, **options)


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that lets every call through."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


_push_mode, _pop_mode = detours.push, detours.pop


def _get_current_function_mode() -> Any:
    return state.modes[-1] if state.modes else None


def _get_current_function_mode_stack() -> list[Any]:
    return list(state.modes)


def _is_torch_function_mode_enabled() -> bool:
    return active_mode() is not None


@contextlib.contextmanager
def _pop_mode_temporarily() -> Iterator[Any]:
    mode = detours.pop()
    try:
        yield mode
    finally:
        detours.push(mode)


def _get_overloaded_args(relevant_args: Iterable[Any]) -> list[Any]:
    return overriders([tuple(relevant_args)])


# A function that `redispatch_function` calls gets one pass through its own check.
_passes = threading.local()


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Say whether a mode is active, or any of these objects overrides `__torch_function__`."""
    if vars(_passes).pop("skip", False):
        return False
    return active_mode() is not None or bool(_get_overloaded_args(relevant_args))


def has_torch_function_unary(argument: Any) -> bool:
    """`has_torch_function` for one object."""
    return has_torch_function((argument,))


def has_torch_function_variadic(*arguments: Any) -> bool:
    """`has_torch_function` for objects given one by one."""
    return has_torch_function(arguments)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Return what the active mode, or the overriders among `relevant_args`, make of a call."""
    return overriding.answer(public_api, _get_overloaded_args(relevant_args), args, kwargs, with_options=True)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Any], Any]:
    """Make a function overridable by the arguments that `dispatcher`, given the same ones, returns."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            relevant = tuple(dispatcher(*arguments, **options))
            if has_torch_function(relevant):
                return handle_torch_function(call, relevant, *arguments, **options)
            return function(*arguments, **options)

        return call

    return decorate


def redispatch_function(func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Run a function's own body. In one of yours, the calls that it makes can still be overridden."""
    if resolve_name(func) is not None:
        with answering(subclasses=False, modes=False):
            return func(*args, **kwargs or {})
    vars(_passes)["skip"] = True
    try:
        return func(*args, **kwargs or {})
    finally:
        vars(_passes).pop("skip", None)


def enable_reentrant_dispatch() -> contextlib.AbstractContextManager[None]:
    """Let overrides be asked again, within a block in which they had been switched off."""
    return answering(subclasses=True, modes=True)


def is_tensor_like(inp: Any) -> bool:
    """Say whether an object is a tensor, or has a `__torch_function__`."""
    return hasattr(inp, "__torch_function__")


def _functions_of(namespace: Any) -> dict[str, Any]:
    return {
        name: item
        for name, item in (registry.functions if namespace is braze else vars(namespace)).items()
        if name[0] != "_"
        and inspect.isfunction(item)
        and "torch_function" not in name
        and ".core." not in item.__module__
    }


@functools.cache
def _catalogue() -> list[tuple[Any, str, Any]]:
    """Return each public function with its namespace and its name there. The first name is the usual one."""
    prefixes: dict[Any, str] = {braze: "torch"}
    for name in _MODULES:
        with contextlib.suppress(ModuleNotFoundError):
            prefixes[importlib.import_module(f"braze.{name}")] = f"torch.{name}"
    found = [
        (namespace, f"{prefix}.{name}", function)
        for namespace, prefix in prefixes.items()
        for name, function in _functions_of(namespace).items()
    ]
    for name, member in overriding.interceptable().items():
        if isinstance(member, property):
            found.append((member, f"torch.Tensor.{name}.__get__", member.__get__))
            found.append((None, f"torch.Tensor.{name}.__set__", member.__set__))
        else:
            found.append((Tensor, f"torch.Tensor.{name}", member))
    return found


@functools.cache
def _names() -> dict[Any, str]:
    return {function: name for _, name, function in reversed(_catalogue())}


def resolve_name(f: Any) -> str | None:
    """Return the public name of a function that `__torch_function__` was given, or None."""
    return str(f) if isinstance(f, (braze._ops.OpOverload, braze._ops.OpOverloadPacket)) else _names().get(f)


@functools.cache
def get_ignored_functions() -> set[Any]:
    """Return the public functions that a subclass cannot override."""
    ignored, asks = {getattr(braze, name) for name in _FACTORIES.split()}, overriding.public_functions
    for namespace, name, function in _catalogue():
        if name.startswith("torch.nn.init."):
            if not hasattr(function, "__wrapped__"):
                ignored.add(function)
        elif inspect.ismodule(namespace) and not (asks.get(function) and detours.is_seen(function)):
            ignored.add(function)
    return ignored | {Tensor.as_subclass, Tensor.__hash__}


@functools.cache
def get_overridable_functions() -> dict[Any, list[Any]]:
    """Return the functions that a subclass can override, by module, class or property."""
    found: dict[Any, list[Any]] = {}
    for namespace, _, function in _catalogue():
        if namespace is not None and function not in get_ignored_functions():
            found.setdefault(namespace, []).append(function)
    return found


@functools.cache
def get_testing_overrides() -> dict[Any, Callable[..., int]]:
    """Return, for each overridable function, one with the same signature that returns -1."""

    def stand_in(function: Any) -> Callable[..., int]:
        return functools.wraps(function)(lambda *arguments, **options: -1)

    return {item: stand_in(item) for listed in get_overridable_functions().values() for item in listed}


def get_default_nowrap_functions() -> set[Any]:
    """Return the functions whose results the default `__torch_function__` leaves in their own class."""
    return {vars(Tensor)[name].__get__ for name in ("_base", "grad")}


@functools.cache
def _members() -> set[Any]:
    return set(get_overridable_functions()[Tensor])


def is_tensor_method_or_property(func: Any) -> bool:
    """Say whether a function that `__torch_function__` was given is a member of Tensor."""
    return func in _members() or func.__name__ == "__get__"
