"""The number of CPU threads."""

from braze.registry import functions
from braze.runtime.threads import get_num_threads, set_num_threads

functions.update(get_num_threads=get_num_threads, set_num_threads=set_num_threads)
# Kernels run one after another, each on all threads, and always keep subnormal numbers.
functions.update(get_num_interop_threads=lambda: 1, set_num_interop_threads=lambda count: None)
functions.update(set_flush_denormal=lambda mode: False)
