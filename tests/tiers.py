"""Run part of a test in one tier."""

import contextlib

from braze.runtime import realize, settings

TIERS = ("calls", "fused")


@contextlib.contextmanager
def in_tier(tier):
    before, settings.tier = settings.tier, tier
    realize._steps.clear()  # They hold the choices made under the other setting.
    try:
        yield
    finally:
        settings.tier = before
        realize._steps.clear()
