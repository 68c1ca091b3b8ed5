"""Signal processing."""

from braze.signal import windows
