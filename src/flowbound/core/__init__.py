"""The rules of the product as pure functions and data: no I/O, no clock, no chance."""
