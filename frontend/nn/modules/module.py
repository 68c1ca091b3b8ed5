"""The base class of layers and models."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import braze
from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.ir import dtypes
from braze.nn.modules import hooks, loading
from braze.nn.modules.converting import converted as _converted
from braze.nn.modules.converting import floats_to
from braze.nn.modules.hooks import Hook
from braze.nn.modules.loading import _IncompatibleKeys
from braze.nn.parameter import Buffer, Parameter, is_lazy
from braze.utils.hooks import RemovableHandle, Table, add_hook, hand_over

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_HOOK_TABLES = (
    "_backward_pre_hooks", "_backward_hooks", "_forward_hooks", "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called", "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks", "_state_dict_pre_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip

# The hooks of every module. Programs read, edit and replace these by name.
_global_backward_pre_hooks: Table = OrderedDict()
_global_backward_hooks: Table = OrderedDict()
_global_is_full_backward_hook: bool | None = None
_global_forward_pre_hooks: Table = OrderedDict()
_global_forward_hooks: Table = OrderedDict()
_global_forward_hooks_always_called: Table = OrderedDict()
_global_forward_hooks_with_kwargs: Table = OrderedDict()
_global_buffer_registration_hooks: Table = OrderedDict()
_global_module_registration_hooks: Table = OrderedDict()
_global_parameter_registration_hooks: Table = OrderedDict()


class _WrappedHook:
    """A hook that, if given a module, gets it as its first argument without keeping it alive."""

    def __init__(self, hook: Hook, module: Module | None = None) -> None:
        functools.update_wrapper(self, hook)
        self.__setstate__({"hook": hook, "with_module": module is not None, "module": module})

    def _owner(self) -> Module:
        if (module := self.module()) is None:
            raise RuntimeError("the module that this hook belongs to no longer exists")
        return module

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.hook(*((self._owner(), *arguments) if self.with_module else arguments), **options)

    def __getstate__(self) -> dict[str, Any]:
        owner = {"module": self._owner()} if self.with_module else {}
        return {"hook": self.hook, "with_module": self.with_module, **owner}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook: Hook = state["hook"]
        self.with_module: bool = state["with_module"]
        if self.with_module:
            self.module: Callable[[], Module | None] = weakref.ref(state["module"])


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _empty_state() -> dict[str, Any]:
    state: dict[str, Any] = {"training": True, "_non_persistent_buffers_set": set()}
    state |= {name: {} for name in _REGISTRIES} | {name: OrderedDict() for name in _HOOK_TABLES}
    return state | {"_is_full_backward_hook": None}


def _one_kind(registered: bool | None, full: bool) -> bool:
    """Return `full`, unless backward hooks of the other kind were registered: the two share a table."""
    if registered is (not full):
        raise RuntimeError("cannot mix register_backward_hook with register_full_backward_hook")
    return full


def _add_forward_hook(
    tables: list[Table], hook: Hook, prepend: bool, with_kwargs: bool, always_call: bool
) -> RemovableHandle:
    marked = [table for table, chosen in zip(tables[1:], (with_kwargs, always_call)) if chosen]
    return add_hook(tables[0], hook, prepend, *marked)


class Module:
    """Holds parameters, buffers and other modules as attributes, and runs `forward` when called.

    Its attributes are PyTorch's, since programs edit them directly and pickles carry them.
    """

    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _is_full_backward_hook: bool | None
    _version = 1
    call_super_init = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        if (arguments or options) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__} passed arguments to Module.__init__, which takes none")
        vars(self).update(_empty_state())
        if self.call_super_init:
            super().__init__(*arguments, **options)

    def _call_impl(self, /, *arguments: Any, **options: Any) -> Any:
        return hooks.call(self, globals(), arguments, options)

    def _wrapped_call_impl(self, /, *arguments: Any, **options: Any) -> Any:
        """Go straight to `forward`, unless there is a hook or a program has replaced `_call_impl`."""
        state = self.__dict__
        try:
            indirect = (
                state["_forward_hooks"] or state["_forward_pre_hooks"] or state["_backward_hooks"]
                or state["_backward_pre_hooks"] or _global_forward_hooks or _global_forward_pre_hooks
                or _global_backward_hooks or _global_backward_pre_hooks or "_call_impl" in state
            )  # fmt: skip
        except KeyError:
            indirect = True  # A proxy has no tables of its own, and the long way reads them as attributes.
        if indirect or type(self)._call_impl is not _STANDARD_CALL:
            return self._call_impl(*arguments, **options)
        if len(arguments) == 1 and not options:
            return self.forward(arguments[0])  # Python makes a plain call much sooner than one that unpacks.
        return self.forward(*arguments, **options)

    __call__ = _wrapped_call_impl

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *arguments: Any, **options: Any) -> Any:
            raise NotImplementedError(
                f'Module [{type(self).__name__}] is missing the required "forward" function'
            )

    # Members

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        if "_parameters" in state and name in state["_parameters"]:
            return state["_parameters"][name]
        if "_buffers" in state and name in state["_buffers"]:
            return state["_buffers"][name]
        if "_modules" in state and name in state["_modules"]:
            return state["_modules"][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self)
        if isinstance(value, Parameter) or name in state.get("_parameters", ()):
            self._claim(name, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in state.get("_modules", ()):
            self._claim(name, "_modules")
            self._store("_modules", name, value, Module)
        elif isinstance(value, Buffer):
            self._claim(name, "_buffers")
            self.register_buffer(name, value, value.persistent)  # type: ignore[arg-type, attr-defined]
        elif name in state.get("_buffers", ()):
            # An override of `register_buffer` may lack its last parameter.
            self.register_buffer(name, value, *[False] * (name in self._non_persistent_buffers_set))
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in vars(self).get(registry, ()):
                del vars(self)[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def _registry(self, registry: str) -> Any:
        if registry not in vars(self):
            raise AttributeError(f"cannot assign {registry[1:]} before Module.__init__() call")
        return vars(self)[registry]

    def _claim(self, name: str, registry: str) -> None:
        """Free a name for use in `registry`, where it keeps its place if it has one."""
        kept = self._registry(registry)
        for table in vars(self), self._parameters, self._buffers, self._modules:
            if table is not kept and name in table:
                del table[name]
        self._non_persistent_buffers_set.discard(name)

    def _store(self, registry: str, name: str, member: Any, kind: type) -> None:
        if member is not None and not isinstance(member, kind):
            raise TypeError(
                f"cannot assign {type(member).__name__} to '{name}': expected {kind.__name__} or None"
            )
        table = globals()[f"_global{registry[:-1]}_registration_hooks"]
        for hook in () if member is None and kind is Parameter else list(table.values()):
            if (replaced := hook(self, name, member)) is not None:
                member = replaced
        vars(self)[registry][name] = member

    def _register(self, registry: str, name: str, member: Any, kind: type) -> None:
        members = self._registry(registry)
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name cannot be empty or contain '.', but got {name!r}")
        if name not in members and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        self._store(registry, name, member, kind)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._register("_buffers", name, tensor, Tensor)
        transient = self._non_persistent_buffers_set
        (transient.discard if persistent else transient.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module, Module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"`{name}` is not an nn.Module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        if not target or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule: needs a name and a module, not {target!r} and {type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def _get_member(self, registry: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = self.get_submodule(path)._registry(registry)
        if name not in members:
            raise AttributeError(f"`{target}` is not among the {registry[1:]} of {self._get_name()}")
        return members[name]

    def get_parameter(self, target: str) -> Any:
        return self._get_member("_parameters", target)

    def get_buffer(self, target: str) -> Any:
        return self._get_member("_buffers", target)

    # Traversal

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self, get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]], prefix: str = "",
        recurse: bool = True, remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:  # fmt: skip
        seen = set()
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else None
        for path, module in owners or [(prefix, self)]:
            for name, member in get_members_fn(module):
                if member is not None and id(member) not in seen:
                    if remove_duplicate:
                        seen.add(id(member))
                    yield _joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(lambda owner: owner._parameters.items(), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda owner: owner._buffers.items(), prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return self._named_members(lambda owner: owner._modules.items(), recurse=False)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (member for _, member in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (member for _, member in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        return (member for _, member in self.named_children())

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"training mode is expected to be boolean, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if set_to_none:
                parameter._grad = None
            elif parameter._grad is not None:
                parameter._grad.detach_().zero_()

    def compile(self, *arguments: Any, **options: Any) -> None:
        """Do nothing: everything is compiled already."""

    # Hooks

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        tables = [self._forward_pre_hooks, self._forward_pre_hooks_with_kwargs]
        return _add_forward_hook(tables, hook, prepend, with_kwargs, False)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        tables = [self._forward_hooks, self._forward_hooks_with_kwargs, self._forward_hooks_always_called]
        return _add_forward_hook(tables, hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        self._is_full_backward_hook = _one_kind(self._is_full_backward_hook, True)
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """Hook the last operation of each call, whose inputs need not be the module's."""
        self._is_full_backward_hook = _one_kind(self._is_full_backward_hook, False)
        return add_hook(self._backward_hooks, hook)

    def _get_backward_pre_hooks(self) -> list[Hook]:
        return [*_global_backward_pre_hooks.values(), *self._backward_pre_hooks.values()]

    def _get_backward_hooks(self) -> tuple[list[Hook], list[Hook]]:
        """Return the full backward hooks and those of the older kind."""
        kinds: dict[bool | None, list[Hook]] = {True: [], False: [], None: []}
        kinds[_global_is_full_backward_hook] += _global_backward_hooks.values()
        kinds[self._is_full_backward_hook] += self._backward_hooks.values()
        return kinds[True], kinds[False]

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._state_dict_pre_hooks, hook)

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """Add a hook that may return another state dict."""
        return add_hook(self._state_dict_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        with contextlib.suppress(AttributeError):  # A bound method takes no mark.
            hook._from_public_api = True  # type: ignore[attr-defined]
        return add_hook(self._state_dict_hooks, hook)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._load_state_dict_post_hooks, hook)

    # State

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any object in the state dict."""
        raise RuntimeError(f"{self._get_name()} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{self._get_name()} does not define set_extra_state")

    def _persistent_tensors(self) -> dict[str, Tensor]:
        members, transient = {**self._parameters, **self._buffers}, self._non_persistent_buffers_set
        return {name: x for name, x in members.items() if x is not None and name not in transient}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._persistent_tensors().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if type(self).get_extra_state is not Module.get_extra_state:
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (replaced := hook(self, destination, prefix, metadata)) is not None:
                if getattr(hook, "_from_public_api", False):
                    raise RuntimeError("a state dict post-hook must edit in place and return None")
                destination = replaced
        return destination

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], strict: bool,
        missing_keys: list[str], unexpected_keys: list[str], error_msgs: list[str],
    ) -> None:  # fmt: skip
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        assign = local_metadata.get("assign_to_params_buffers", False)
        own: dict[str, Any] = self._persistent_tensors()
        if type(self).set_extra_state is not Module.set_extra_state:
            own[_EXTRA_STATE_KEY_SUFFIX] = None
        for name, tensor in own.items():
            key = prefix + name
            if key not in state_dict:
                missing_keys.append(key)
            elif tensor is None:
                self.set_extra_state(state_dict[key])
            elif problem := loading.load_tensor(self, name, key, state_dict[key], assign):
                error_msgs.append(problem)
        for key in state_dict:
            name, dot, _ = key[len(prefix) :].partition(".")
            if key.startswith(prefix) and name not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        return loading.load(self, state_dict, strict, assign)

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = vars(self)
        own.update({**_empty_state(), **own, **state})
        if "_hooks_with_kwargs" in state:
            self._upgrade_pickle()

    def _upgrade_pickle(self) -> None:
        """Bring what braze 0.1 pickled up to date. A layer whose attributes have changed extends this."""
        state = vars(self)
        state.pop("_hooked", None)
        state.update({name: dict(state[name]) for name in _REGISTRIES})
        with_kwargs, always_called = state.pop("_hooks_with_kwargs"), state.pop("_hooks_always_called")
        for name in _HOOK_TABLES:
            old = state[name]
            state[name] = OrderedDict(old)
            hand_over(old, state[name])
        before, after = self._forward_pre_hooks_with_kwargs, self._forward_hooks_with_kwargs
        for key in with_kwargs:
            (before if key in self._forward_pre_hooks else after)[key] = True
        self._forward_hooks_always_called.update(always_called)
        hand_over(with_kwargs, before, after)
        hand_over(always_called, self._forward_hooks_always_called)
        state["_is_full_backward_hook"] = True if self._backward_hooks else None
        for key, hook in self._load_state_dict_pre_hooks.items():
            self._load_state_dict_pre_hooks[key] = _WrappedHook(hook, self)
        for hook in self._forward_pre_hooks.values():
            if hasattr(type(hook), "_upgrade_owner"):
                hook._upgrade_owner(self)

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        own, children = self.extra_repr().splitlines(), self._child_lines()
        if not children and len(own) <= 1:
            return f"{self._get_name()}({''.join(own)})"
        return "\n".join([f"{self._get_name()}(", *own, *children]).replace("\n", "\n  ") + "\n)"

    def __dir__(self) -> list[str]:
        members = [name for registry in _REGISTRIES for name in vars(self).get(registry, ())]
        return sorted(name for name in {*super().__dir__(), *members} if not name[0].isdigit())

    # Conversion

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for name, parameter in self._parameters.items():
                if parameter is not None:
                    self._parameters[name] = _converted(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = _converted(buffer, fn) if is_lazy(buffer) else fn(buffer)
        return self

    def to(self, *arguments: Any, memory_format: Any = None, **options: Any) -> Self:
        target = braze.empty(0, dtype=dtypes.bool_).to(*arguments, **options)
        given = [*arguments, *options.values()]
        dtype = target.dtype if any(isinstance(x, (dtypes.dtype, type, Tensor)) for x in given) else None
        moves = any(isinstance(x, (str, int, braze.device, Tensor)) and type(x) is not bool for x in given)
        if dtype is not None and not dtype.is_inexact:
            raise TypeError(f"Module.to only accepts floating point or complex dtypes, but got {dtype}")

        def convert(tensor: Tensor) -> Any:
            own = dtype if tensor.dtype.is_inexact else None
            tensor = tensor.to(device=target.device if moves else None, dtype=own)
            return (
                tensor.to(memory_format=memory_format) if memory_format and tensor.ndim in (4, 5) else tensor
            )

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        return self._apply(lambda tensor: braze.empty_like(tensor, device=device), recurse)

    def cpu(self) -> Self:
        return self._apply(lambda tensor: tensor.cpu())

    def cuda(self, device: Any = None) -> Self:
        return self._apply(lambda tensor: tensor.cuda(device))

    def share_memory(self) -> Self:
        return self._apply(lambda tensor: tensor.share_memory_())

    def half(self) -> Self:
        return self._apply(floats_to(dtypes.float16))

    def bfloat16(self) -> Self:
        return self._apply(floats_to(dtypes.bfloat16))

    def double(self) -> Self:
        return self._apply(floats_to(dtypes.float64))

    def float(self) -> Self:
        return self._apply(floats_to(dtypes.float32))

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda tensor: tensor.type(dst_type))


_STANDARD_CALL = Module._call_impl


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    tables = [_global_forward_hooks, _global_forward_hooks_with_kwargs, _global_forward_hooks_always_called]
    return _add_forward_hook(tables, hook, False, with_kwargs, always_call)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_backward_pre_hooks, hook)


def _register_backward_hook(hook: Hook, full: bool) -> RemovableHandle:
    global _global_is_full_backward_hook
    _global_is_full_backward_hook = _one_kind(_global_is_full_backward_hook, full)
    return add_hook(_global_backward_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    return _register_backward_hook(hook, True)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    return _register_backward_hook(hook, False)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_module_registration_hooks, hook)


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    return add_hook(_global_parameter_registration_hooks, hook)
