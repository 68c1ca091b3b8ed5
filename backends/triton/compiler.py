"""From Triton source to a cubin, with no GPU, driver or PyTorch."""

from __future__ import annotations

import functools
import json
import linecache
import threading
from dataclasses import dataclass
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from braze.backends import disk_cache
from braze.backends.triton.writer import TritonSource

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


def define(text: str) -> dict[str, Any]:
    """Run a module's source and return its names. `triton.jit` reads the text back through `linecache`."""
    filename = f"<braze kernel {disk_cache.key_of(text)[:16]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(True), filename)
    names: dict[str, Any] = {"__name__": "braze_kernel"}
    exec(compile(text, filename, "exec"), names)
    return names


@functools.lru_cache(64)
def compile_source(source: TritonSource, capability: int) -> Any:
    """Return Triton's compiled kernel, with every stage in its `asm`."""
    if triton.knobs.runtime.interpret:
        raise RuntimeError(
            "Triton cannot compile while TRITON_INTERPRET is set: use BRAZE_BACKEND=triton-interpreter"
        )
    attributes = {(position,): [["tt.divisibility", 16]] for position in source.aligned}
    options = {"num_warps": source.warps, "num_stages": source.stages, "maxnreg": source.registers, **OPTIONS}
    with lock:
        tree = triton.compiler.ASTSource(
            define(source.text)["kernel"], dict(source.signature), {}, attributes
        )
        return triton.compile(tree, target=GPUTarget("cuda", capability, 32), options=options)


def binary(source: TritonSource, capability: int) -> Binary:
    key = disk_cache.key_of("cubin", repr(source), str(capability), triton.__version__, repr(OPTIONS))
    if (stored := disk_cache.load(key)) is not None:
        header, _, cubin = stored.partition(b"\n")
        name, shared_bytes, threads, columns = json.loads(header)
        return Binary(cubin, name, shared_bytes, threads, columns, False)
    kernel = compile_source(source, capability)
    facts = kernel.metadata
    # Launches pass null for both scratch pointers, and no cluster size.
    assert not facts.global_scratch_size and not facts.profile_scratch_size and facts.num_ctas == 1
    needs = (facts.name, facts.shared, 32 * facts.num_warps, facts.tmem_size or 0)
    disk_cache.save(key, json.dumps(needs).encode() + b"\n" + kernel.asm["cubin"])
    return Binary(kernel.asm["cubin"], *needs, True)
