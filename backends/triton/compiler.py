"""From Triton source to a cubin, with no GPU, driver or PyTorch."""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import linecache
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas

from braze.backends import disk_cache
from braze.backends.triton.writer import VECTOR, TritonSource

KEPT_BINARIES = 2048
# The interpreter patches Triton's language in place, so it and the compiler take turns.
lock = threading.RLock()
OPTIONS = {
    # Keep PyTorch's rounding: no fusing of separate multiplies and adds, and no flushing of subnormals.
    "enable_fp_fusion": False,
    "enable_reflect_ftz": False,
    # Integers wrap on purpose. Triton would build a test for each operation, and later discard it.
    "sanitize_overflow": False,
}


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    name: str
    shared_bytes: int
    threads: int
    tensor_columns: int  # Of the memory that holds a product's totals from Blackwell on.
    compiled: bool  # False if it came from the disk cache.


_known: dict[tuple[TritonSource, int], Binary] = {}


def define(text: str) -> dict[str, Any]:
    """Run a module's source and return its names. `triton.jit` reads the text back through `linecache`."""
    filename = f"<braze kernel {disk_cache.key_of(text)[:16]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(True), filename)
    names: dict[str, Any] = {"__name__": "braze_kernel"}
    exec(compile(text, filename, "exec"), names)
    return names


def assembler_release(capability: int) -> int:
    """Return the major release of CUDA that Triton's cubins for a GPU belong to."""
    return int(get_ptxas(capability).version.partition(".")[0])


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Triton insists on a cache, by default an unbounded one in the home folder. Give it a passing one."""
    if triton.knobs.runtime.interpret:
        raise RuntimeError(
            "Triton cannot compile while TRITON_INTERPRET is set: use BRAZE_BACKEND=triton-interpreter"
        )
    with lock, contextlib.ExitStack() as stack, triton.knobs.cache.scope():
        triton.knobs.cache.dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="braze-"))
        if gc.isenabled():  # Python 3.11's parser fails if a finalizer lets another thread into it.
            stack.callback(gc.enable)
            gc.disable()
        yield


@functools.lru_cache(256)
def _compiled(source: TritonSource, capability: int) -> Any:
    attributes = {(position,): [["tt.divisibility", 16]] for position in source.aligned}
    attributes |= {(position,): [["tt.divisibility", VECTOR]] for position in source.whole_vectors}
    options = {"num_warps": source.warps, "num_stages": source.stages, "maxnreg": source.registers, **OPTIONS}
    tree = triton.compiler.ASTSource(define(source.text)["kernel"], dict(source.signature), {}, attributes)
    return triton.compile(tree, target=GPUTarget("cuda", capability, 32), options=options)


def compile_source(source: TritonSource, capability: int) -> Any:
    """Return Triton's compiled kernel, with every stage in its `asm`."""
    with _compiling():
        return _compiled(source, capability)


def _key(source: TritonSource, capability: int) -> str:
    return disk_cache.key_of("cubin", repr(source), str(capability), triton.__version__, repr(OPTIONS))


def _stored(source: TritonSource, capability: int) -> Binary | None:
    if (stored := disk_cache.load(_key(source, capability))) is None:
        return None
    header, _, cubin = stored.partition(b"\n")
    name, shared_bytes, threads, columns = json.loads(header)
    return Binary(cubin, name, shared_bytes, threads, columns, False)


def _built(source: TritonSource, capability: int) -> Binary:
    kernel = _compiled(source, capability)
    facts = kernel.metadata
    # Launches pass null for both scratch pointers, and no cluster size.
    assert not facts.global_scratch_size and not facts.profile_scratch_size and facts.num_ctas == 1
    needs = (facts.name, facts.shared, 32 * facts.num_warps, facts.tmem_size or 0)
    disk_cache.save(_key(source, capability), json.dumps(needs).encode() + b"\n" + kernel.asm["cubin"])
    return Binary(kernel.asm["cubin"], *needs, True)


def binaries(sources: Sequence[TritonSource], capability: int) -> list[Binary]:
    """Compile what no cache has, side by side: Triton's passes and its assembler run without the GIL."""
    found = {x: _known.get((x, capability)) or _stored(x, capability) for x in dict.fromkeys(sources)}
    if missing := [source for source, binary in found.items() if binary is None]:
        with _compiling(), ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            # No thread can be started once Python is exiting, and one kernel needs none.
            spread = pool.map if len(missing) > 1 and threading.main_thread().is_alive() else map
            found.update(zip(missing, spread(_built, missing, [capability] * len(missing))))
    if len(_known) > KEPT_BINARIES:
        _known.clear()
    ready = {source: binary for source, binary in found.items() if binary is not None}
    _known.update({(source, capability): binary for source, binary in ready.items()})
    return [ready[source] for source in sources]


def binary(source: TritonSource, capability: int) -> Binary:
    return binaries([source], capability)[0]
