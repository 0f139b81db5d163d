"""A pytest plugin for your own workspace. Ask for the fixture `flowbound`, which is a `Kit`.

pytest imports this package in every project where Flowbound is installed, so its names are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowbound.testing.calls import Called
    from flowbound.testing.flows import FlowUnderTest
    from flowbound.testing.kit import Kit
    from flowbound.testing.staging import tool_call

__all__ = ["Called", "FlowUnderTest", "Kit", "tool_call"]

_MODULES = {"Called": "calls", "FlowUnderTest": "flows", "Kit": "kit", "tool_call": "staging"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
