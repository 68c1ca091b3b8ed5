"""Turns recorded calls into plans, and runs them."""
