"""The number of CPU threads."""

from braze.registry import functions
from braze.runtime.threads import get_num_threads, set_num_threads

functions.update(get_num_threads=get_num_threads, set_num_threads=set_num_threads)
