"""The number of CPU threads."""

from braze.core.recording.registry import export
from braze.runtime.threads import get_num_threads, set_num_threads


def get_num_interop_threads() -> int:
    """Return 1: kernels run one after another, each on all threads."""
    return 1


def set_num_interop_threads(count: int) -> None:
    """Change nothing: kernels run one after another, each on all threads."""


def set_flush_denormal(mode: bool) -> bool:
    """Return False, which says that subnormal numbers cannot be flushed to zero."""
    return False


export(
    get_num_threads=get_num_threads, set_num_threads=set_num_threads, set_flush_denormal=set_flush_denormal
)
export(get_num_interop_threads=get_num_interop_threads, set_num_interop_threads=set_num_interop_threads)
