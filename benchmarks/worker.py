"""A long-lived process for one library, so that thread pools and allocators cannot disturb each other."""

import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from benchmarks.runner import Runner

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

# Long enough to span a scheduler tick, which is when other threads' CPU time is counted.
QUIET_SECONDS = 0.01
# Intel's OpenMP spins for 0.2 s, the longest among the peers' thread pools.
LONGEST_PAUSE_SECONDS = 0.3


class WorkerError(Exception):
    """The library raised or crashed. The message ends with the line that says why."""


class Worker:
    def __init__(self, library: str, device: str, environment: Mapping[str, str] | None = None) -> None:
        self.library = library
        self.device = device
        self._environment = environment or {}
        self._start()

    def call(
        self,
        method: Callable[Concatenate[Runner, Arguments], Returned],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Returned:
        """Run a method of the process's `Runner`. Returns once the process is idle again."""
        if not self._process.is_alive():
            # A crash costs one workload, not the rest of the run.
            self._start()
        try:
            self._connection.send((method, arguments, keywords))
            returned, error = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise WorkerError(f"the process died with exit code {self._process.exitcode}") from None
        if error:
            raise WorkerError(error)
        return cast(Returned, returned)

    def close(self) -> None:
        self._connection.close()
        self._process.join(timeout=10)
        self._process.kill()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, remote = context.Pipe()
        self._process = context.Process(target=_serve, args=(remote, self._environment))
        self._process.start()
        remote.close()
        try:
            self.version = self.call(Runner.start, self.library, self.device)
        except BaseException:
            self.close()
            raise


def _serve(connection: Connection, environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
    # Ctrl-C reaches the whole process group; the parent handles it and closes the connection.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    runner = Runner()
    try:
        while True:
            method, arguments, keywords = connection.recv()
            reply: tuple[Any, str]
            try:
                reply = method(runner, *arguments, **keywords), ""
            except Exception:
                reply = None, traceback.format_exc().rstrip()
            _wait_until_threads_sleep()
            connection.send(reply)
    except (EOFError, ConnectionError):
        return


def _wait_until_threads_sleep() -> None:
    """A thread pool spins for a while after its last job, and would take cores from the next library."""
    deadline = time.perf_counter() + LONGEST_PAUSE_SECONDS
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(QUIET_SECONDS)
        if time.process_time() - before < QUIET_SECONDS / 10:
            return
