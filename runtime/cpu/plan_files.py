"""A plan's kernels and their code, pickled in the disk cache, which trusts only this user's own files."""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import hashlib
import io
import pickle
import sys
from pathlib import Path
from typing import Any, NamedTuple

import braze.backends as backends
import braze.ir as ir
import braze.runtime as runtime
from braze.backends import disk_cache
from braze.backends.llvm.points import KernelCode
from braze.backends.llvm.target import host_target
from braze.ir.kernel import Kernel, LoopStep, Scalars
from braze.ir.loops import Body
from braze.ir.passes.plan_memory import MemoryPlan
from braze.ir.symbolic import Atom, Expr
from braze.ir.value import Kind, Primitive, Value
from braze.runtime import settings, threads


class Compiled(NamedTuple):
    memory: MemoryPlan
    codes: dict[Any, KernelCode]
    bodies: dict[LoopStep, Compiled]


@functools.cache
def _compiler_version() -> str:
    """The source itself, since an edit to a checkout changes no version number."""
    folders = [Path(package.__path__[0]) for package in (ir, backends, runtime)]
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _key(name: str) -> str:
    options = repr((host_target(), threads.get_num_threads(), settings.allow_tf32, settings.guarded_side))
    return disk_cache.key_of(name, _compiler_version(), sys.version, options)


def _atom(kind: type[Atom], text: str) -> Atom:
    return str.__new__(kind, text)


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is Expr:
            return Expr, (item.terms,)  # Without its hash, which holds for this process only.
        if isinstance(item, Atom):
            return _atom, (kind, str.__str__(item)), vars(item)
        if kind is Kernel:
            return Kernel, tuple(getattr(item, field.name) for field in dataclasses.fields(item))
        if isinstance(item, Primitive):
            return Primitive.named, (item.name,)
        if kind is Value and item.kind in (Kind.CHECK, Kind.ROUTINE):
            return copyreg.__newobj__, (Value,), (None, {"attributes": item.attributes})  # type: ignore[attr-defined]
        if kind is Body:  # Its plan is kept, and a launch needs only the kinds of its inputs.
            return Body, (
                *([None] * len(x) for x in (item.states, item.rows, item.constants)),
                [],
                item.reverse,
            )
        return (Scalars, ()) if kind is Scalars else NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # While braze stands in for PyTorch its dtypes take that name, and other processes share the cache.
        return super().find_class("braze" if module == "torch" else module, name)


def save(name: str, compiled: Compiled, guards: dict[str, None]) -> None:
    file, codes = io.BytesIO(), [compiled.codes, *(body.codes for body in compiled.bodies.values())]
    # Scalars go first, each after those it needs, which keeps pickle's recursion shallow.
    scalars = [step.scalars for own in codes for step in own if isinstance(step, Kernel)]
    _Pickler(file).dump((scalars, compiled, guards))
    disk_cache.save(_key(name), file.getvalue())


def load(name: str) -> tuple[Compiled, dict[str, None]] | None:
    """Return a plan, and the guards on its sizes."""
    content = disk_cache.load(_key(name))
    return None if content is None else _Unpickler(io.BytesIO(content)).load()[1:]
