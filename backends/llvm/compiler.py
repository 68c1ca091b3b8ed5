"""From LLVM IR text to loaded machine code, through the disk cache."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from braze.backends import disk_cache, interrupts
from braze.backends.llvm.target import Target

OPTIONS = {"opt": 2, "reloc": "pic", "codemodel": "small"}
TOOLCHAIN = f"{llvmlite.__version__} {llvm.llvm_version_info} {OPTIONS}"

_library_numbers = itertools.count()


@dataclass(frozen=True)
class Loaded:
    """Machine code, which stays in memory as long as this does."""

    addresses: Mapping[str, int]
    compiled: bool  # False if it came from the disk cache.
    tracker: Any


@functools.cache
def _machine(target: Target) -> Any:
    architecture = llvm.Target.from_triple(target.triple)
    return architecture.create_target_machine(target.cpu, target.features, **OPTIONS)


@functools.cache
def _linker(target: Target) -> Any:
    linker = llvm.create_lljit_compiler(_machine(target), use_jit_link=True, suppress_errors=True)
    # Never disposed of: that would unmap the code of worker threads that are still running at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    return linker


@functools.cache
def _passes() -> Any:
    """The code is already vectorised and hoisted; all it needs is its variables put in registers."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    return passes


def _emit(text: str, target: Target, assembled: bool) -> Any:
    machine = _machine(target)
    # A context keeps every constant and type that it has met, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        # On a malformed module the code generator may abort the process, or make code that is wrong.
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=0)
        _passes().run(module, llvm.create_pass_builder(machine, options))
        return machine.emit_object(module) if assembled else machine.emit_assembly(module)


def assembly(text: str, target: Target) -> str:
    with interrupts.deferred():
        listing: str = _emit(text, target, assembled=False)
    return listing


def load(text: str, target: Target, exports: Sequence[str], imports: Mapping[str, int]) -> Loaded:
    key = disk_cache.key_of(text, target.triple, target.cpu, target.features, TOOLCHAIN)
    code = disk_cache.load(key)
    compiled = code is None
    # llvmlite takes its lock and frees its objects in Python code, which must not stop halfway.
    with interrupts.deferred():
        if code is None:
            code = _emit(text, target, assembled=True)
            disk_cache.save(key, code)
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        tracker = library.link(_linker(target), f"braze{next(_library_numbers)}")
    return Loaded({name: tracker[name] for name in exports}, compiled, tracker)
