"""Start, watch, decide and stop flows from another service. It needs Temporal and nothing else."""

from flowbound.client.connection import connect
from flowbound.client.encryption import data_converter
from flowbound.client.flows import FlowClient
from flowbound.core.requests import Decision, Start
from flowbound.core.views import ApprovalView, FlowView, RunView
from flowbound.errors import FlowboundError, InvalidInput, NotFound, Refused, Unavailable

__all__ = [
    "ApprovalView",
    "Decision",
    "FlowClient",
    "FlowView",
    "FlowboundError",
    "InvalidInput",
    "NotFound",
    "Refused",
    "RunView",
    "Start",
    "Unavailable",
    "connect",
    "data_converter",
]
