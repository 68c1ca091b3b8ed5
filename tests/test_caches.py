"""No state of the disk cache changes a result, and every cache is bounded."""

import dataclasses
import errno
import gc
import os
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

import braze
from braze.backends import disk_cache
from braze.backends.llvm import compiler
from braze.backends.llvm.target import host_target
from braze.core.recording import composite
from braze.runtime import call_by_call, lazy, memory, realize
from braze.runtime.cpu import kernels
from tests import processes

KEY = disk_cache.key_of("key")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(path for path in folder.iterdir() if path.name != disk_cache.LEDGER)


def kernels_compiled():
    """Compute as a new process would, check the result, and count what was not found on disk."""
    realize.settle()
    realize.forget_plans()
    kernels.load.cache_clear()
    before, start = braze.debug.counters().kernels_compiled, np.arange(35.0).reshape(5, 7)
    got, want = braze.tensor(start), start
    for _ in range(40):  # Long enough for the plan to be kept too.
        got, want = (got + 1) * 0.5, (want + 1) * 0.5
    np.testing.assert_allclose((got[:, 1:] - got.sum()).tolist(), want[:, 1:] - want.sum(), rtol=1e-13)
    return braze.debug.counters().kernels_compiled - before


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


def replaced(make):
    return lambda path: (path.rename(path.with_suffix(".moved")), make(path))


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "extended": lambda path: path.write_bytes(path.read_bytes() + b"\0"),
    "flipped": flip_a_bit,
    "another entry": lambda path: (disk_cache.save(KEY, b"other"), (path.parent / KEY).rename(path)),
    "writable by others": lambda path: path.chmod(0o666),
    "pipe": replaced(os.mkfifo),
    "folder": replaced(Path.mkdir),
    "link": replaced(lambda path: path.symlink_to(path.with_suffix(".moved"))),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(damage, folder):
    cold = kernels_compiled()
    assert cold > 0 and kernels_compiled() == 0
    for path in entries(folder):
        DAMAGE[damage](path)
    assert kernels_compiled() == cold
    assert kernels_compiled() == (cold if damage == "folder" else 0)


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC], ids=errno.errorcode.get)
@pytest.mark.parametrize("failing", ["os.mkdir", "tempfile.mkstemp", "os.replace"])
def test_a_folder_that_takes_nothing(code, failing, folder, monkeypatch):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(failing, refuse)
    assert kernels_compiled() == kernels_compiled() > 0
    assert not folder.exists() or not entries(folder)


def test_a_disk_that_fills_in_the_middle_of_a_write(folder):
    def child():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print((braze.arange(4.0).exp().log() * 2).round().tolist())

    assert processes.run(child, PYTHONDONTWRITEBYTECODE=1) == "[0.0, 2.0, 4.0, 6.0]\n"
    assert not entries(folder)


def test_a_file_in_place_of_the_folder(folder):
    folder.write_text("mine")
    assert kernels_compiled() > 0
    assert folder.read_text() == "mine"


def test_code_for_another_processor_or_version_is_not_used(folder, monkeypatch):
    def compiles(target):
        return compiler.load("define void @kernel() { ret void }", target, ["kernel"], {}).compiled

    host = host_target()
    assert compiles(host) and not compiles(host)
    assert compiles(dataclasses.replace(host, cpu=""))
    assert compiles(dataclasses.replace(host, features=f"{host.features},-64bit,+64bit".lstrip(",")))
    monkeypatch.setattr(compiler, "TOOLCHAIN", "older")
    assert compiles(host)


def test_processes_share_a_folder_that_is_being_trimmed(folder):
    def child():
        from braze.backends import disk_cache

        for number in range(300):
            key, content = disk_cache.key_of(str(number % 90)), bytes([number % 90]) * 20_000
            assert disk_cache.load(key) in (None, content)
            disk_cache.save(key, content)
            if (size := number // 2 + 2) % 100 == 0:
                assert braze.arange(size).sum().item() == size * (size - 1) // 2

    for process in [processes.start(child, BRAZE_CACHE_MEGABYTES=1) for _ in range(2)]:
        processes.output_of(process)
    assert 0 < sum(path.stat().st_size for path in entries(folder)) < 1.25 * 2**20


def test_the_cache_is_private(folder, monkeypatch):
    usual = os.umask(0)
    try:
        disk_cache.save(KEY, b"code")
    finally:
        os.umask(usual)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {0}
    assert disk_cache.load(KEY) == b"code"
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert disk_cache.load(KEY) is None


def test_the_cache_keeps_its_size_and_what_is_in_use(folder, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_MEGABYTES", "1")
    disk_cache.save(KEY, b"in use")
    (folder / "notes.txt").write_text("mine")
    for number in range(300):
        disk_cache.save(key := disk_cache.key_of(str(number)), bytes(10_000))
        os.utime(folder / key, (number, number))
        assert disk_cache.load(KEY) == b"in use"
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20
    assert (folder / "notes.txt").exists() and disk_cache.load(key) is not None


def test_the_size_setting(folder, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_MEGABYTES", "0")
    assert kernels_compiled() > 0 and not folder.exists()
    monkeypatch.setenv("BRAZE_CACHE_MEGABYTES", "1G")
    with pytest.raises(ValueError, match="BRAZE_CACHE_MEGABYTES is '1G'"):
        kernels_compiled()


def test_caches_in_memory_are_bounded(monkeypatch, tier):
    """With every size new, nothing may be kept for each: not calls, types, steps or plans."""

    def run(sizes):
        for size in sizes:
            assert (braze.tensor(np.ones(size))[1:] * 2).sum().item() == 2 * (size - 1)
        gc.collect()
        return len(lazy._types), len(gc.get_objects())

    monkeypatch.setattr(composite, "CALLS_PER_COMPOSITE", 16)
    monkeypatch.setattr(sys.modules["braze.core.tensor.layout"], "CACHED_VIEWS", 16)
    monkeypatch.setattr(sys.modules["braze.core.tensor.layout"], "RECENT_TYPES", 16)
    monkeypatch.setattr(call_by_call, "BOUND_CALLS", 16)
    monkeypatch.setattr(realize._steps, "budget", 16 << 10)
    realize.forget_plans()
    types, objects = run(range(1000, 1200))
    later_types, later_objects = run(range(1200, 1500))
    assert later_types <= types + 20 and later_objects <= objects + 600
    assert kernels.load.cache_info().maxsize


def test_code_is_unloaded_once_no_plan_uses_it(monkeypatch):
    def executable_pages():
        lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [words[0].split("-") for words in lines if "x" in words[1] and len(words) == 5]
        return sum(int(end, 16) - int(begin, 16) for begin, end in spans) // 4096

    monkeypatch.setenv("BRAZE_CACHE_MEGABYTES", "0")
    before = executable_pages()
    loaded = [
        compiler.load(f"define i32 @f() {{ ret i32 {n} }}", host_target(), ["f"], {}) for n in range(50)
    ]
    assert executable_pages() >= before + 40
    loaded.clear()
    assert executable_pages() <= before


def test_free_buffers_are_bounded(monkeypatch):
    monkeypatch.setattr(memory, "CACHED_LARGE_BYTES", 4 << 20)
    memory.SizeClass.empty_all()
    for sizes in (range(1 << 16, 1 << 21, 1 << 16), [64] * 20_000, [4096] * 2000):
        list(map(memory.allocate, sizes)).clear()
    free = {size: len(own.free) for size, own in memory.SizeClass.classes.items()}
    assert 0 < sum(size * count for size, count in free.items() if size >= memory.LARGE_BYTES) <= 4 << 20
    assert (64 * free[64], free[4096]) == (memory.CACHED_SMALL_BYTES, memory.CACHED_SMALL_BLOCKS)
