"""What braze finds on this machine, for a user or a bug report."""

from __future__ import annotations

import platform
import shutil
from importlib import metadata

import llvmlite.binding as llvm

import braze
from braze import cuda
from braze.backends import disk_cache
from braze.backends.llvm.target import host_target
from braze.runtime import settings, threads

PACKAGES = ("numpy", "networkx", "llvmlite", "triton", "cuda-bindings", "mpi4py")
VECTOR_FEATURES = ("avx", "f16c", "fma", "neon", "sse4", "sve")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _gpus() -> str:
    try:
        found = [cuda.get_device_properties(index) for index in range(max(cuda.device_count(), 1))]
    except RuntimeError as error:
        return f"none: {error}"
    return "; ".join(f"{x.name}, capability {x.major}.{x.minor}, {x.total_memory >> 20} MiB" for x in found)


def _cache() -> str:
    try:
        count, size = disk_cache.usage()
    except OSError as error:
        return f"unreadable: {error}"
    room = f"{size / (1 << 20):.1f} of {disk_cache.limit_bytes() >> 20} MiB"
    return f"{count} entries, {room}, in {disk_cache.directory()}"


def info() -> str:
    target = host_target()
    features = [
        name for name, on in llvm.get_host_cpu_features().items() if on and name.startswith(VECTOR_FEATURES)
    ]
    facts = {
        "braze": braze.__version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "LLVM": ".".join(map(str, llvm.llvm_version_info)),
        **{package: _version(package) for package in PACKAGES},
        "Graphviz": shutil.which("dot") or "not installed",
        "CPU": f"{target.cpu}, {8 * target.vector_bytes}-bit vectors, {target.l2_bytes >> 10} KiB of L2",
        "CPU features": " ".join(sorted(features)),
        "threads": str(threads.get_num_threads()),
        "backend": settings.backend,
        "GPU": _gpus(),
        "cache": _cache(),
    }
    return "\n".join(f"{name:15}{fact}" for name, fact in facts.items())
