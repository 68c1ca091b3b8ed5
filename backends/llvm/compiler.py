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

from braze.backends import disk_cache
from braze.backends.llvm.target import Target

_library_numbers = itertools.count()


@dataclass(frozen=True)
class Loaded:
    """Machine code, which stays in memory as long as this does."""

    addresses: Mapping[str, int]
    compiled: bool  # False if it came from the disk cache.
    tracker: Any


@functools.cache
def _machine(target: Target) -> Any:
    description = llvm.Target.from_triple(target.triple)
    return description.create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker(target: Target) -> Any:
    linker = llvm.create_lljit_compiler(_machine(target), use_jit_link=True, suppress_errors=True)
    # Never disposed of: that would unmap the code of worker threads that are still running at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    return linker


def _module(text: str, target: Target) -> Any:
    machine = _machine(target)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    # The code is already vectorised and hoisted; all it needs is its variables put in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0)))
    return module


def assembly(text: str, target: Target) -> str:
    listing: str = _machine(target).emit_assembly(_module(text, target))
    return listing


def load(text: str, target: Target, exports: Sequence[str], imports: Mapping[str, int]) -> Loaded:
    key = disk_cache.key_of(text, target.triple, target.cpu, target.features, llvmlite.__version__)
    code = disk_cache.load(key)
    compiled = code is None
    if code is None:
        code = _machine(target).emit_object(_module(text, target))
        disk_cache.save(key, code)
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    tracker = library.link(_linker(target), f"braze{next(_library_numbers)}")
    return Loaded({name: tracker[name] for name in exports}, compiled, tracker)
