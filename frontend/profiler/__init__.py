"""PyTorch's profiler, with a row for each kernel where PyTorch has one for each op."""

from braze.profiler.events import EventList, FunctionEvent
from braze.profiler.schedules import ProfilerAction, schedule
from braze.profiler.sessions import (
    ProfilerActivity,
    profile,
    record_function,
    supported_activities,
    tensorboard_trace_handler,
)
