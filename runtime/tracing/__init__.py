"""Watching plans as they run. None of it is loaded, let alone run, until a debugging tool asks."""
