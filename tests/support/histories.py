"""What Temporal holds of a flow."""

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from flowbound.worker import workflow_runner
from flowbound.workflows.flow import Flow
from flowbound.workflows.payloads import FlowPayloads


def replayer():
    converter = DataConverter(payload_converter_class=FlowPayloads)
    return Replayer(workflows=[Flow], workflow_runner=workflow_runner(), data_converter=converter)


async def histories(temporal, flow):
    """The flow's history, and each that it continued as. `flow` is its view."""
    found, run_id = [], flow.temporal_run_id
    while run_id:
        found.append(await temporal.get_workflow_handle(flow.id, run_id=run_id).fetch_history())
        run_id = found[-1].events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    return found


def parts(message):
    """A protobuf message and all messages inside it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            inner = [value] if isinstance(value, Message) else value.values() if hasattr(value, "values") else value
            for each in inner:
                if isinstance(each, Message):
                    yield from parts(each)


def payloads(history):
    return [part for event in history.events for part in parts(event) if isinstance(part, Payload)]
