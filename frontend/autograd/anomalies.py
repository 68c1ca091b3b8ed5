"""The switch for anomaly detection. What does the detecting loads only when it is first turned on."""

from __future__ import annotations

from typing import Any

_enabled, _checks_nan = False, True
_detector: Any = None


def is_anomaly_enabled() -> bool:
    """Say whether anomaly detection is on."""
    return _enabled


def is_anomaly_check_nan_enabled() -> bool:
    """Say whether anomaly detection looks for NaN."""
    return _checks_nan


def _switch(enabled: bool, checks_nan: bool) -> None:
    global _enabled, _checks_nan, _detector
    if _detector is not None:
        _detector.detach()
    _enabled, _checks_nan, earlier, _detector = enabled, checks_nan, _detector, None
    if enabled:
        from braze.autograd.detector import Detector

        _detector = earlier or Detector()
        _detector.checks_nan = checks_nan
        _detector.attach()


class set_detect_anomaly:
    """Switch detection at once; as a context manager, switch it back on exit."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self.before = _enabled, _checks_nan
        _switch(bool(mode), bool(check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch(*self.before)


class detect_anomaly(set_detect_anomaly):
    """Within `with`, a backward pass raises at its first NaN, and names the line that made it."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan

    def __enter__(self) -> None:
        super().__init__(True, self.check_nan)
