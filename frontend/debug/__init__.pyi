# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import benchmarks as benchmarks
from . import causes as causes
from . import checks as checks
from . import counts as counts
from . import drawing as drawing
from . import explanations as explanations
from . import info as info
from . import page as page
from . import pending as pending
from . import timings as timings
from . import traces as traces
from braze.debug.benchmarks import Benchmark as Benchmark
from braze.debug.benchmarks import benchmark as benchmark
from braze.debug.checks import KernelMismatch as KernelMismatch
from braze.debug.checks import check_kernels as check_kernels
from braze.debug.counts import counters as counters
from braze.debug.counts import peak_flops as peak_flops
from braze.debug.pending import dump as dump
from braze.debug.pending import graph as graph
from braze.debug.traces import Trace as Trace
from braze.debug.traces import explain as explain
from braze.debug.traces import report as report
from braze.debug.traces import trace as trace
from braze.runtime.rebuilds import RecompileWarning as RecompileWarning
