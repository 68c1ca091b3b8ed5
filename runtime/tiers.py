"""Which tier a realize runs in: call by call at first, and as one fused plan once that has been earned.

All figures are nanoseconds, estimated from sizes and counts. No clock is read and no cache is looked at,
so a program makes the same choices, and gets the same bits, on every run.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import attrgetter

from braze.runtime import settings
from braze.runtime.bounded import Weighed
from braze.runtime.lazy import Signature

# Measured on one core: what fusion saves on a call's launch, and on a byte and a multiply-add of its work.
LAUNCH, BYTE, MULTIPLY_ADD = 1300, 1 / 16, 1 / 120
# What a fused plan costs, for itself and for each call: to bind to new sizes, and to build.
BINDING, BINDING_PER_CALL = 60_000, 10_000
PLANNING, PLANNING_PER_CALL = 5_000_000, 2_000_000
# What has repeated tends to go on, so a plan may be built on loan once this share of it has been earned.
DEPOSIT = 1 / 16
# Loans stop at this debt, which is the most that a program that never repeats can lose. Work that earns its
# deposit in one run may borrow more.
DEBT, HEAVY_DEBT = 250_000_000, 1_500_000_000
# The share of what runs call by call that goes to paying the debt off.
REPAYMENT = 1 / 8
ACCOUNT_BYTES = 4 << 20

debt = 0.0
# What each structure has earned toward its plan, whatever its exact sizes.
_accounts: Weighed[Hashable, float] = Weighed(ACCOUNT_BYTES)
_saving = attrgetter("saving")


def saving(bytes: int, multiply_adds: int) -> int:
    return int(LAUNCH + bytes * BYTE + multiply_adds * MULTIPLY_ADD)


class Tally:
    """What fusing one key's realizes would save, and has been lost since the last look at that."""

    __slots__ = ("calls", "credit", "order", "saving")

    def __init__(self, signatures: Sequence[Signature]) -> None:
        savings = [*filter(None, map(_saving, signatures))]
        self.saving, self.calls = sum(savings), len(savings)
        self.credit = 0
        self.order: tuple[list[int], list[int]] | None = None  # Kept for `call_by_call`.

    @property
    def cost(self) -> int:
        return PLANNING + PLANNING_PER_CALL * self.calls

    @property
    def is_heavy(self) -> bool:
        return self.saving >= self.cost * DEPOSIT

    def pays_for_binding(self) -> bool:
        global debt
        self.credit += self.saving
        if debt > 0:
            debt -= self.saving * REPAYMENT
        return self.credit >= BINDING + BINDING_PER_CALL * self.calls

    def pays_for_plan(self, structure: Hashable, weight: int) -> bool:
        """Move the credit to its structure's account, and take a plan's cost from that if it may."""
        global debt
        balance, cost = _accounts.get(structure, 0) + self.credit, self.cost
        limit = HEAVY_DEBT if self.is_heavy else DEBT
        earned = balance >= cost or (balance >= cost * DEPOSIT and debt < limit)
        if earned:
            debt = max(debt, 0) + max(cost - balance, 0)
        _accounts.add(structure, 0 if earned else balance, 0 if structure in _accounts else weight)
        self.credit = 0
        return earned


def forced(explicit: bool, extensions: Sequence[object]) -> tuple[str, str] | None:
    """Return the tier that a realize must take, "calls" or "fused", and why, if it has no choice."""
    if extensions:
        return "fused", "a graph pass is in force"
    if settings.deterministic:
        # Which calls are fused, and so their last bits, depends on where values are read.
        return "calls", "deterministic algorithms are on"
    if settings.tier:
        return settings.tier, "BRAZE_TIER says so"
    return ("fused", "it was asked for") if explicit else None


def forget() -> None:
    global debt
    debt = 0.0
    _accounts.clear()
