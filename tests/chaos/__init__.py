"""Flows under random crashes, then an audit of what they did. `make chaos` runs it."""
