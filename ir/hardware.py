"""What the passes need to know of the processor that a plan is for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    tasks: int  # The independent tasks that keep it busy.
    task_elements: int  # The least work that is worth a task.
    task_columns: int  # How many neighbouring results one task takes, when they lie along memory.
    task_rows: int  # The fewest rows that such a task should then fold.
    multiplies_halves: bool  # If not, half-precision images are best widened once, as they are padded.
    uses_winograd: bool
    panel: int | None  # The columns in a panel of its matmul, if that can read weights packed ahead.
    narrow_dots: tuple[str, ...] = ()  # The dtypes that its matmul multiplies as they lie, with no widening.
    decodes: bool = False  # Whether a matmul's right operand may be an expression, such as a widened byte.
    # If set, a product's rows must start at multiples of this to load quickly, and it masks an image's edges.
    aligned_elements: int | None = None
    tf32_convolutions: bool = False
    widest_head_bytes: int | None = None  # Of attention that gets a kernel of its own.
    has_routines: bool = False  # Whether it has code for loops and for the primitives of `routines`.
