"""The hypothesis strategy for whole programs."""

import contextlib

import numpy as np
from hypothesis import strategies as st

from tests.fuzz import rules
from tests.fuzz.drafting import DTYPES, Draft, Rejected
from tests.fuzz.scripts import Script

# Around every vector width, and the sizes that stay concrete in a symbolic plan.
SIZES = st.sampled_from([3, 2, 4, 5, 6, 7, 8, 9, 2, 3, 4, 5, 12, 15, 16, 17, 31, 33, 64, 67, 130, 1, 1, 0])


def _finish(draft):
    """Differentiate what can be, then read all that is alive, in any order."""
    if draft.differentiates:
        draft.attempt(rules.backward, 0)
    results = [*draft.memories, *(f"{leaf}.grad" for leaf in draft.leaves)]
    draft.random.shuffle(results)
    tensors = [name for name in results if name[0] == "v" and eval(name, draft.names) is not None]
    if draft.chance(0.7):
        draft.emit(f"realize({', '.join(tensors)})")
    for name in results:
        with contextlib.suppress(Rejected):
            draft.emit(f"read({name})")


@st.composite
def programs(draw, focus=()):
    """With `focus`, half of the statements come from the rules of those names."""
    favoured = [rule for rule in rules.RULES if rule.__name__ in focus]
    choices = rules.RULES + favoured * (len(rules.RULES) // len(favoured) if favoured else 0)
    sizes = [draw(st.tuples(SIZES, SIZES, SIZES))]
    draft = Draft(
        sizes[0],
        dtype=draw(st.sampled_from(["float32"] * 9 + ["float64", *DTYPES])),
        kind=draw(st.sampled_from(["normal", "normal", "grid", "grid", "special"])),
        differentiates=draw(st.booleans()),
    )
    with np.errstate(all="ignore"):
        # Each statement's details come from one number, which keeps hypothesis's share of the time small.
        statements = draw(st.lists(st.integers(0, 2**64), min_size=3, max_size=14))
        # Hypothesis often varies one draw of an earlier example; that should still be a new program.
        draft.random.seed(f"{statements} {sizes} {draft.dtype} {draft.kind} {draft.differentiates}")
        for entropy in statements:
            draft.attempt(draft.pick(*choices), entropy)
        _finish(draft)
    if draft.chance(0.25):
        # The second run makes the sizes symbols, and the third reuses that plan.
        changing = [draft.chance(0.6) for _ in range(3)]
        for _ in range(2):
            steps = [draft.pick(-1, 1, 2, 5, 16) * changes for changes in changing]
            sizes.append(tuple(abs(size + step) for size, step in zip(sizes[0], steps)))
    # A few run on the ordinary allocator, where temporaries share one arena.
    side = draft.pick(*["end"] * 6, "start", None)
    draft.names.clear()
    return Script(tuple(sizes), tuple(draft.lines), side, threads=draft.pick(*[1] * 7, 3))
