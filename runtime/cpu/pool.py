"""The process's pool of native threads, and the entry point that runs a table of kernels on it."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import time

import numpy as np

from braze.backends import interrupts
from braze.backends.llvm import compiler, scheduler
from braze.backends.llvm.target import host_target
from braze.runtime import completion, memory, realize, threads

# In element-instructions, of which a core does about 100 a nanosecond: the least work that pays for
# waking other threads, and the work that a thread takes at a time.
THREADED_WORK = 300_000
GRAIN_WORK = 1_000_000


def grain_for(items: int, work: int, count: int) -> int:
    """Return how many items, each of that much work, one of `count` threads takes at a time; 0 for all."""
    if count == 1 or items <= 1 or items * work < THREADED_WORK:
        return 0
    return max(min(GRAIN_WORK // work, -(-items // count)), items // (16 * count), 1)


class Pool:
    def __init__(self) -> None:
        self.code = compiler.load(
            scheduler.library(host_target()), host_target(), ["run", "repeat", "join", "worker", "peak"], {}
        )
        # It takes two `bytes` and `pointer`. Declaring their types would double the cost of a call.
        self.run = ctypes.CFUNCTYPE(ctypes.c_int64)(self.code.addresses["run"])
        # For work so short that releasing Python's lock would take longer.
        self.run_briefly = ctypes.PYFUNCTYPE(ctypes.c_int64)(self.code.addresses["run"])
        text, word = ctypes.c_char_p, ctypes.c_int64
        self.repeat = ctypes.CFUNCTYPE(None, text, text, word, word, text)(self.code.addresses["repeat"])
        self.join = ctypes.PYFUNCTYPE(None, text, text, word, word, word)(self.code.addresses["join"])
        self.libc = ctypes.CDLL(None)
        words = scheduler.SHARES + scheduler.SHARE_WORDS * threads.MOST_THREADS
        self.buffer = memory.allocate(8 * words)
        self.words = self.buffer.array(np.dtype("int64"), (words,))
        self.address = self.buffer.address
        self.pointer = ctypes.byref(ctypes.c_char.from_address(self.address))
        # Workers may still spin while the interpreter shuts down, so their code and state are never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """Begin with no workers, as a forked child must: it inherits none of the threads."""
        self.words[:] = 0
        self.workers = 0
        self.words[scheduler.THREADS] = self.threads = 1
        self.libc.pthread_mutex_init(ctypes.c_void_p(self.address + 8 * scheduler.MUTEX), None)
        self.libc.pthread_cond_init(ctypes.c_void_p(self.address + 8 * scheduler.CONDITION), None)

    def resize(self, count: int) -> None:
        entry, state = ctypes.c_void_p(self.code.addresses["worker"]), ctypes.c_void_p(self.address)
        with interrupts.deferred():
            while self.workers < count - 1:
                if error := self.libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, entry, state):
                    raise RuntimeError(f"cannot start a worker thread: {os.strerror(error)}")
                self.workers += 1
        self.words[scheduler.THREADS] = self.threads = count


@functools.cache
def pool() -> Pool:
    return Pool()


def peak_flops() -> float:
    """Measure the float32 operations per second of multiply-adds in registers, on all threads."""
    count, rounds, lanes = threads.get_num_threads(), 4_000_000, host_target().lanes
    stride = 4 * lanes * scheduler.PEAK_ACCUMULATORS
    scratch = memory.allocate(count * stride)
    table = struct.pack("7q", 1, stride, pool().code.addresses["peak"], rounds * count, rounds // 8, -1, 0)
    times = []
    with realize.lock:
        completion.finish()
        pool().resize(count)
        for _ in range(20):
            began = time.perf_counter()
            pool().run(table, struct.pack("2q", 0, scratch.address), pool().pointer)
            times.append(time.perf_counter() - began)
    return 2 * lanes * scheduler.PEAK_ACCUMULATORS * rounds * count / min(times)
