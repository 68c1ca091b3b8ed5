"""`Library`, and the functions that define an operator or give it a kernel or a rule."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from braze._ops import OpOverload, OpOverloadPacket, namespace_of
from braze.library.dispatch import IMPLICIT, Definition, dispatch_key
from braze.library.dispatch import fallthrough_kernel as fallthrough_kernel
from braze.library.schemas import Schema

Kernel = Callable[..., Any]

_owned: set[str] = set()  # The namespaces that have a "DEF" library.
# A kernel may be registered before its operator is defined, so the tables are kept by name.
_kernels: dict[str, dict[str, Kernel]] = {}


def _parts(qualname: str) -> tuple[str, str, str]:
    namespace, separator, rest = qualname.partition("::")
    if not (separator and namespace and rest) or "::" in rest:
        raise ValueError(f"expected an operator's name of the form 'namespace::name', but got {qualname!r}")
    name, _, overload = rest.partition(".")
    return namespace, name, overload or "default"


def _name_of(op: Any) -> str:
    """Return the qualified name of an operator, however it is given."""
    op = getattr(op, "_opoverload", op) if not isinstance(op, OpOverloadPacket) else op.default
    if not isinstance(op, (str, OpOverload)):
        raise ValueError(f"expected an operator's name, overload or definition, not {type(op).__name__}")
    return op.name() if isinstance(op, OpOverload) else op


def overload_of(op: Any) -> OpOverload:
    namespace, name, overload = _parts(qualname := _name_of(op))
    found: OpOverload | None = getattr(namespace_of(namespace)._find(name), overload, None)
    if found is None:
        raise RuntimeError(f"operator {qualname} does not exist")
    if not isinstance(found.definition, Definition):
        raise NotImplementedError(f"braze's own operator {qualname} cannot be given kernels or rules")
    return found


def forget(qualname: str) -> None:
    """Remove an operator's definition, if it has one."""
    namespace, name, overload = _parts(qualname)
    packets = namespace_of(namespace)._packets
    if name in packets and packets[name]._overloads.pop(overload, None) is not None:
        _kernels.pop(f"{namespace}::{name}.{overload}", None)
        if not packets[name]._overloads:
            del packets[name]


class Library:
    """Definitions and kernels in one namespace. `kind` is "DEF", "FRAGMENT" or "IMPL"."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"Unsupported kind: {kind}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: list[Callable[[], Any]] = []
        if kind == "DEF":
            if ns in _owned:
                raise RuntimeError(f"Only a single DEF library can register the namespace {ns}; use FRAGMENT")
            _owned.add(ns)
            self._undo.append(lambda: _owned.discard(ns))

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})>"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Define an operator by its schema, and return its name."""
        if self.kind == "IMPL":
            raise RuntimeError(f"an IMPL library cannot define {schema!r}; use DEF or FRAGMENT")
        parsed = Schema(schema, self.ns)
        _, name, _ = _parts(parsed.name)
        overload = parsed.overload_name or "default"
        packet = namespace_of(self.ns)._packets.setdefault(name, OpOverloadPacket(self.ns, name))
        if overload in packet._overloads:
            raise RuntimeError(f"Tried to register the operator {parsed} multiple times")
        definition, qualname = Definition(parsed), f"{parsed.name}.{overload}"
        definition.kernels = _kernels.setdefault(qualname, {})
        tags = tags if isinstance(tags, (list, tuple)) else [tags]
        packet._overloads[overload] = OpOverload(packet, overload, definition, tags)
        self._undo.append(lambda: forget(qualname))
        return f"{name}.{overload}".removesuffix(".default")

    def impl(
        self,
        op_name: Any,
        fn: Kernel,
        dispatch_key: str = "",
        *,
        with_keyset: bool = False,
        allow_override: bool = True,
    ) -> None:
        """Make `fn` an operator's kernel for a dispatch key, such as "CPU", "Meta" or "Autograd"."""
        if not callable(fn):
            raise TypeError(f"impl: expected a callable, not {type(fn).__name__}")
        if with_keyset:
            raise NotImplementedError("impl: braze does not support with_keyset=True")
        qualname = _name_of(op_name)
        namespace, name, overload = _parts(qualname if "::" in qualname else f"{self.ns}::{qualname}")
        key = dispatch_key or self.dispatch_key or IMPLICIT
        if namespace == "aten" and key.endswith(("CPU", "CUDA", "Autograd")):
            raise NotImplementedError(f"braze's own operator aten::{name} cannot be given a {key} kernel")
        table = _kernels.setdefault(f"{namespace}::{name}.{overload}", {})
        if key in table and not allow_override:
            raise RuntimeError(f"there's already a kernel registered for {namespace}::{name} and {key}")
        self._set(table, key, fn)

    def _set(self, table: dict[str, Any], key: str, value: Any) -> None:
        before, table[key] = table.get(key), value
        self._undo.append(lambda: table.pop(key, None) if before is None else table.update({key: before}))

    def _register_fake(
        self, op_name: str, fn: Kernel, _stacklevel: int = 1, *, allow_override: bool = True
    ) -> None:
        self.impl(op_name, fn, "Meta", allow_override=allow_override)

    def fallback(self, fn: Kernel, dispatch_key: str = "", *, with_keyset: bool = False) -> NoReturn:
        raise NotImplementedError("Library.fallback: braze has no kernels that serve every operator")

    def _destroy(self) -> None:
        """Take back all that this library registered."""
        while self._undo:
            self._undo.pop()()


@contextlib.contextmanager
def _scoped_library(*arguments: Any, **options: Any) -> Iterator[Library]:
    library = Library(*arguments, **options)
    try:
        yield library
    finally:
        library._destroy()


def _library(lib: Library | None, op: Any) -> Library:
    return lib or Library(_parts(_name_of(op))[0], "FRAGMENT")


def _now_or_as_decorator(register: Callable[[Kernel], Any], func: Kernel | None) -> Any:
    def decorate(function: Kernel) -> Kernel:
        register(function)
        return function

    return decorate if func is None else decorate(func)


def define(qualname: Any, schema: str, *, lib: Library | None = None, tags: Any = ()) -> Any:
    """Define the operator "namespace::name" by a schema with no name, such as "(Tensor x) -> Tensor"."""
    if isinstance(qualname, Library):  # The older form, a decorator of the operator's one kernel.
        return _now_or_as_decorator(lambda function: qualname.impl(qualname.define(schema), function), None)
    if not schema.lstrip().startswith("("):
        raise ValueError(
            f'define: expected a schema with no name, such as "(Tensor x) -> Tensor", not {schema!r}'
        )
    _library(lib, qualname).define(qualname + schema, tags=tags)
    return None


def _keys(types: str | Sequence[str] | None) -> list[str]:
    return list(
        map(dispatch_key, ["default"] if types is None else [types] if isinstance(types, str) else types)
    )


def impl(
    qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None, dispatch_key: str = ""
) -> Any:
    """Register a kernel for some device types, or for all with "default". Also a decorator."""
    if isinstance(qualname, Library):  # The older form: a library, a name and a dispatch key.
        register = functools.partial(qualname.impl, types, dispatch_key=func or dispatch_key)
        return _now_or_as_decorator(register, None)
    return register_kernel(qualname, types, func, lib=lib)


def register_kernel(
    op: Any,
    device_types: str | Sequence[str] | None,
    func: Kernel | None = None,
    /,
    *,
    lib: Library | None = None,
) -> Any:
    """Register a kernel for some device types, or for all with None. Also a decorator."""
    library = _library(lib, op)

    def register(kernel: Kernel) -> None:
        for key in _keys(device_types):
            library.impl(op, kernel, key)

    return _now_or_as_decorator(register, func)


def register_fake(
    op: Any,
    func: Kernel | None = None,
    /,
    *,
    lib: Library | None = None,
    _stacklevel: int = 1,
    allow_override: bool = True,
) -> Any:
    """Register what an operator does with meta tensors, which have no values. Also a decorator."""
    register = functools.partial(_library(lib, op)._register_fake, op, allow_override=allow_override)
    return _now_or_as_decorator(register, func)


impl_abstract = register_fake


def register_autograd(
    op: Any, backward: Kernel, /, *, setup_context: Kernel | None = None, lib: Library | None = None
) -> None:
    """Give an operator a gradient: `backward(ctx, *grads)`, after `setup_context(ctx, inputs, output)`."""
    definition, library = overload_of(op).definition, _library(lib, op)
    if definition.schema.is_mutable:
        raise RuntimeError(
            f"Cannot register autograd formula for non-functional operator {definition.schema}"
        )
    if any(item.kwarg_only and item.type.startswith("Tensor") for item in definition.schema.arguments):
        raise NotImplementedError(f"register_autograd with kwarg-only Tensor args: {definition.schema}")
    library._set(definition.rules, "backward", backward)
    library._set(definition.rules, "setup_context", setup_context)


def register_vmap(op: Any, func: Kernel | None = None, /, *, lib: Library | None = None) -> Any:
    """Register `func(info, in_dims, *args)`, which returns results and their dims. Also a decorator."""
    rules = overload_of(op).definition.rules
    return _now_or_as_decorator(functools.partial(_library(lib, op)._set, rules, "vmap"), func)


def register_autocast(op: Any, device_type: str, cast_inputs: Any, /, *, lib: Library | None = None) -> None:
    """Under autocast on a device type, cast an operator's floating inputs to a dtype."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"Unknown device type: {device_type}")
    _library(lib, op)._set(overload_of(op).definition.autocasts, device_type, cast_inputs)


def get_ctx() -> NoReturn:
    """Raise: a fake kernel asks for this to make a size from values, and meta tensors have none."""
    raise RuntimeError("get_ctx: a result's size depends on values, so it cannot be known for meta tensors")
