"""The objects behind `ops.NS.NAME.OVERLOAD`."""

from __future__ import annotations

import enum
import importlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from braze.core.recording import overriding

# The namespaces that braze supplies, and the module of `braze.library` that defines each when first used.
SUPPLIED = {"aten": "aten", "torchvision": "vision"}
# What an operator may say of itself to a compiler. They are kept in `tags`, and change nothing here.
Tag = enum.Enum(
    "Tag",
    "core cudagraph_unsafe data_dependent_output dynamic_output_shape flexible_layout generated inplace "
    "inplace_view maybe_aliasing_or_mutating needs_contiguous_strides needs_exact_strides "
    "needs_fixed_stride_order nondeterministic_bitwise nondeterministic_seeded out out_variant pointwise "
    "pt2_compliant_tag reduction view_copy",
)


class OperatorBase:
    __name__: str

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        found = overriding.overriders((*arguments, *options.values()))
        if found or overriding.active_mode() is not None:
            return overriding.answer(self, found, arguments, options, with_options=True)
        return self.run(arguments, options)

    def run(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return _at_path, (str(self),)


class OpOverload(OperatorBase):
    """One operator with one schema. `definition` holds its kernels and rules."""

    def __init__(self, packet: OpOverloadPacket, overload: str, definition: Any, tags: Any = ()) -> None:
        self.overloadpacket = self._overloadpacket = packet
        self._overloadname, self.definition, self.tags = overload, definition, list(tags)
        self.namespace, self._opname = packet.namespace, packet.__name__
        self.__name__ = f"{packet.__name__}.{overload}"

    @property
    def _schema(self) -> Any:
        return self.definition.schema

    def name(self) -> str:
        return self.overloadpacket._qualified_op_name + f".{self._overloadname}".removesuffix(".default")

    def run(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return self.definition(arguments, options)

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<OpOverload(op='{self.overloadpacket}', overload='{self._overloadname}')>"


class OpOverloadPacket(OperatorBase):
    """The overloads of one name. A call goes to the first whose schema it fits."""

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace, self.__name__, self._qualified_op_name = namespace, name, f"{namespace}::{name}"
        self._overloads: dict[str, OpOverload] = {}

    def __getattr__(self, overload: str) -> OpOverload:
        if overload not in self._overloads:
            raise AttributeError(f"The underlying op of '{self}' has no overload name '{overload}'")
        return self._overloads[overload]

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def __iter__(self) -> Iterator[str]:
        return iter(self._overloads)

    def run(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        complaints = []
        for overload in self._overloads.values():
            try:
                if len(self._overloads) > 1:
                    overload._schema.bind(arguments, options)
            except RuntimeError as error:
                complaints.append(str(error))
            else:
                return overload.run(arguments, options)
        raise RuntimeError("\n".join([f"the call of {self} matches none of its schemas", *complaints]))

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<OpOverloadPacket(op='{self}')>"


class _OpNamespace:
    """`ops.NS`. It stands in for braze's own module of that name, if there is one."""

    def __init__(self, name: str) -> None:
        self.__name__ = f"torch.ops.{name}"
        self._name = name
        self._packets: dict[str, OpOverloadPacket] = {}

    def _find(self, name: str) -> OpOverloadPacket | None:
        if name not in self._packets and self._name in SUPPLIED and not name.startswith("__"):
            importlib.import_module(f"braze.library.{SUPPLIED[self._name]}").supply(name)
        return self._packets.get(name)

    def __getattr__(self, name: str) -> Any:
        if (packet := self._find(name)) is not None:
            return packet
        if isinstance(module := sys.modules.get(f"braze.ops.{self._name}"), ModuleType):
            return getattr(module, name)
        raise AttributeError(f"'_OpNamespace' '{self._name}' object has no attribute '{name}'")

    def __iter__(self) -> Iterator[str]:
        return iter(self._packets)

    def __dir__(self) -> list[str]:
        return list(self._packets)


_namespaces: dict[str, _OpNamespace] = {}


def namespace_of(name: str) -> _OpNamespace:
    if name not in _namespaces:
        _namespaces.setdefault(name, _OpNamespace(name))
        setattr(sys.modules["braze.ops"], name, _namespaces[name])
    return _namespaces[name]


def _at_path(path: str) -> Any:
    namespace, *names = path.split(".")
    found: Any = namespace_of(namespace)
    for name in names:
        found = getattr(found, name)
    return found


def load_library(path: str | os.PathLike[str]) -> None:
    """Accept the extension `NS/_C` of a namespace that braze supplies, and raise OSError for any other.

    No file is run: a compiled extension is linked against PyTorch.
    """
    folder, name = os.path.split(os.path.abspath(path))
    if not (os.path.basename(folder) in SUPPLIED and name.startswith("_C.") and os.path.isfile(path)):
        raise OSError(f"Could not load this library: {path}. braze cannot load PyTorch's compiled extensions")
