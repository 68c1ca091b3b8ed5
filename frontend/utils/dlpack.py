"""Share memory with other array libraries."""

from braze import from_dlpack as from_dlpack
from braze import to_dlpack as to_dlpack
