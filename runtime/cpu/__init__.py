"""Runs plans on the host processor."""
