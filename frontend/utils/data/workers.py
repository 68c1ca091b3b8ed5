"""The loader's worker processes. Each answers the requests on its own pipe, in order."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import queue
import random
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import braze
from braze.core.recording import host_memory
from braze.core.tensor.tensors import Tensor
from braze.runtime.realize import settle
from braze.utils.data.fetching import Fetcher

RESTART, FETCH, QUIT = "restart", "fetch", "quit"
BATCH, EXHAUSTED, FAILED = "batch", "exhausted", "failed"
ORPHAN_CHECK_SECONDS, EXIT_SECONDS = 1.0, 2.0


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return this loader worker's number, seed and dataset, or None outside a worker."""
    return _this_worker


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        # Only a view's own elements travel, not all of its storage.
        if type(item) is Tensor and item.device.type == "cpu" and not item.requires_grad:
            return host_memory.from_array, (host_memory.read(item),)
        return NotImplemented


def _pickled(*reply: Any) -> memoryview:
    stream = io.BytesIO()
    _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(reply)
    return stream.getbuffer()


def _failure(error: Exception, worker: int) -> memoryview:
    trace = "".join(traceback.format_exception(error))
    message = f"Caught {type(error).__name__} in DataLoader worker process {worker}.\nOriginal {trace}"
    try:
        reply = _pickled(FAILED, type(error)(message))
        pickle.loads(reply)
    except Exception:
        return _pickled(FAILED, RuntimeError(message))
    return reply


def _send_all(replies: queue.SimpleQueue[memoryview], connection: Any) -> None:
    with contextlib.suppress(OSError):
        while True:
            connection.send_bytes(replies.get())


def _serve(
    connection: Any, fetcher: Fetcher, info: WorkerInfo, prepare: Callable[[int], None] | None
) -> None:
    global _this_worker
    _this_worker, parent = info, os.getppid()
    braze.set_num_threads(1)
    braze.manual_seed(info.seed)
    random.seed(info.seed)
    base = info.seed - info.id
    np.random.seed(np.random.SeedSequence([info.id, base & 0xFFFFFFFF, base >> 32, 0]).generate_state(4))
    # A thread does the sending, so that a full pipe stops neither prefetching nor the reading of requests.
    replies: queue.SimpleQueue[memoryview] = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(replies, connection), daemon=True).start()
    fetch = None
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while os.getppid() == parent:
            if not connection.poll(ORPHAN_CHECK_SECONDS):
                continue
            request, key = connection.recv()
            if request == QUIT:
                return
            if request == RESTART:
                fetch = None
                continue
            try:
                if prepare is not None:
                    prepare(info.id)
                prepare, fetch = None, fetch or fetcher.start()
                replies.put(_pickled(BATCH, fetch(key)))
            except StopIteration:
                replies.put(_pickled(EXHAUSTED, None))
            except Exception as error:
                replies.put(_failure(error, info.id))


def _stop(owner: int, processes: list[Any], connections: list[Any]) -> None:
    if os.getpid() != owner:
        return
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.send((QUIT, None))
        connection.close()
    for process in processes:
        process.join(EXIT_SECONDS)
        if process.is_alive():
            process.kill()
            process.join()


class WorkerPool:
    """The workers stop when `close` is called or the pool is dropped."""

    def __init__(
        self, fetcher: Fetcher, count: int, seed: int, prepare: Callable[[int], None] | None, context: Any
    ) -> None:
        import multiprocessing

        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        # Or each worker would compute the dataset's pending tensors for itself.
        settle()
        self.processes: list[Any] = []
        self.connections: list[Any] = []
        # The workers that owe a reply, in the order they were asked.
        self.turns: deque[int] = deque()
        self.close = weakref.finalize(self, _stop, os.getpid(), self.processes, self.connections)
        for number in range(count):
            ours, theirs = context.Pipe()
            info = WorkerInfo(number, count, seed + number, fetcher.dataset)
            process = context.Process(target=_serve, args=(theirs, fetcher, info, prepare), daemon=True)
            process.start()
            theirs.close()
            self.processes.append(process)
            self.connections.append(ours)

    def restart(self, timeout: float) -> None:
        """Begin a new pass, dropping what an unfinished one left."""
        while self.turns:
            self.receive(timeout)
        for worker in range(len(self.processes)):
            self._send(worker, RESTART, None)

    def request(self, worker: int, key: Any) -> None:
        self._send(worker, FETCH, key)
        self.turns.append(worker)

    def _send(self, worker: int, request: str, key: Any) -> None:
        # If the worker is dead, `receive` says so.
        with contextlib.suppress(ConnectionError):
            self.connections[worker].send_bytes(_pickled(request, key))

    def receive(self, timeout: float) -> Any:
        from multiprocessing.connection import wait

        connection, process = self.connections[self.turns[0]], self.processes[self.turns[0]]
        ready = wait([connection, process.sentinel], timeout or None)
        data = None
        with contextlib.suppress(EOFError, OSError):
            data = connection.recv_bytes() if connection in ready else None
        if data is not None:
            self.turns.popleft()
            return pickle.loads(data)
        self.turns.clear()
        self.close()
        if not ready:
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        raise RuntimeError(
            f"DataLoader worker (pid {process.pid}) exited unexpectedly with exit code {process.exitcode}"
        )
