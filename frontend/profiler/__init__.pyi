# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import events as events
from . import schedules as schedules
from . import sessions as sessions
from braze.profiler.events import EventList as EventList
from braze.profiler.events import FunctionEvent as FunctionEvent
from braze.profiler.schedules import ProfilerAction as ProfilerAction
from braze.profiler.schedules import schedule as schedule
from braze.profiler.sessions import ProfilerActivity as ProfilerActivity
from braze.profiler.sessions import profile as profile
from braze.profiler.sessions import record_function as record_function
from braze.profiler.sessions import supported_activities as supported_activities
from braze.profiler.sessions import tensorboard_trace_handler as tensorboard_trace_handler
