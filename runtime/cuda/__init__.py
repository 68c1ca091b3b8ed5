"""Runs plans on NVIDIA GPUs, through the driver API."""
