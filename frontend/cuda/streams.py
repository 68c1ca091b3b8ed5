"""Streams and events. A GPU's work all goes down one real stream, so every wait is already met."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.devices import DeviceLike
from braze.core.tensor.devices import device as Device
from braze.cuda.events import Event as Event
from braze.cuda.selection import executor_of, name_of
from braze.runtime import realize

Event.__module__ = __name__
_chosen: dict[Device, Stream] = {}
_defaults: dict[Device, Stream] = {}


class Stream:
    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        self.device, self.priority = Device(name_of(device)), priority
        self._entered: list[StreamContext] = []

    @property
    def cuda_stream(self) -> int:
        """The driver's handle, for other libraries to launch on."""
        return int(executor_of(self.device).gpu.stream)

    def wait_event(self, event: Event) -> None:
        """Later work follows the event already."""

    def wait_stream(self, stream: Stream) -> None:
        """Later work follows that stream's already."""

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return self.record_event().query()

    def synchronize(self) -> None:
        realize.settle()
        executor_of(self.device).synchronize()

    def __enter__(self) -> Stream:
        self._entered.append(StreamContext(self))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__()


def default_stream(device: DeviceLike = None) -> Stream:
    """Return the stream that a GPU starts with."""
    made = Stream(device)
    return _defaults.setdefault(made.device, made)


def current_stream(device: DeviceLike = None) -> Stream:
    """Return the stream that was last chosen for a GPU."""
    default = default_stream(device)
    return _chosen.get(default.device, default)


def set_stream(stream: Stream | None) -> None:
    """Choose what `current_stream` returns."""
    if stream is not None:
        _chosen[stream.device] = stream


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._before = self.stream and current_stream(self.stream.device)
        set_stream(self.stream)

    def __exit__(self, *exception: Any) -> None:
        set_stream(self._before)


def stream(stream: Stream | None) -> StreamContext:
    """Choose a stream within a block."""
    return StreamContext(stream)
