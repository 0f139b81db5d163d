"""The operations of the HTTP API. Pages call the same functions."""
