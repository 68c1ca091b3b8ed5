"""See what the compiler does: dumps, explanations, reports, timings and checks."""

from braze.debug.benchmarks import Benchmark, benchmark
from braze.debug.checks import KernelMismatch, check_kernels
from braze.debug.counts import counters, peak_flops
from braze.debug.pending import dump, graph
from braze.debug.traces import Trace, explain, report, trace
from braze.runtime.rebuilds import RecompileWarning
