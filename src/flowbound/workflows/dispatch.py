"""Turning steps into activities, and what comes back into outcomes."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from flowbound.core import names
from flowbound.core.flow import messages
from flowbound.core.flow.machine import DETAILS_BYTES
from flowbound.core.flow.messages import Batch, Changes, Opened, Opening, Report
from flowbound.core.flow.outcomes import Outcome
from flowbound.core.flow.state import FlowState, Step
from flowbound.workflows import summaries

# Temporal gives up a workflow task if 100 events arrive while it is open, and an activity that ends brings two.
# Model calls are slow, so they seldom end together.
_MOST_MODEL_CALLS = 50
_MOST_OTHERS = 40
_MAX_BATCH = 100
_ROWS_THAT_RIDE = 100
_LOCAL_KINDS = ("claim", "quick", "prepare", "judge", "announce", "join")
_ONE_AT_A_TIME = ("judge", "join")

# Activities enforce their own time limits and count their own attempts. Temporal steps in only when a worker dies or
# the database is away, and the flow's hour limit ends that.
_HEARTBEAT = timedelta(seconds=5)
_NO_LIMIT = timedelta(days=8)
_RETRY = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), backoff_coefficient=1.5, maximum_interval=timedelta(minutes=2)
)
_BOOKKEEPING = timedelta(seconds=60)
_OPENING_PATIENCE = timedelta(hours=1)


@dataclass(eq=False)
class Flight:
    """An activity under way."""

    steps: Sequence[Step]
    changes: Changes | None
    handle: workflow.ActivityHandle[Report]


async def open_flow(opening: Opening) -> Opened:
    try:
        opened: Opened = await workflow.execute_local_activity(
            names.OPEN_ACTIVITY,
            opening,
            result_type=Opened,
            start_to_close_timeout=_BOOKKEEPING,
            schedule_to_close_timeout=_OPENING_PATIENCE,
            retry_policy=_RETRY,
            summary="Check the start and pin the published versions",
        )
    except (ActivityError, ApplicationError) as error:
        raise ApplicationError(_cause(error).message, type=names.BAD_START, non_retryable=True) from None
    return opened


class Dispatcher:
    def __init__(self, state: FlowState) -> None:
        self._state = state
        self._flights: list[Flight] = []
        self.landed: deque[Flight] = deque()
        """Regular activities that have ended, in the order of the history."""

    def start_local(self, ready: Sequence[Step]) -> Flight | None:
        """Start the oldest local step, in one batch with those like it."""
        kind = next((step.kind for step in ready if step.kind in _LOCAL_KINDS), None)
        if kind is None:
            return None
        steps = [step for step in ready if step.kind == kind][: 1 if kind in _ONE_AT_A_TIME else _MAX_BATCH]
        batch = self._batch(steps)
        summary = summaries.of_steps(self._state, steps)
        handle = _local(names.STEP_ACTIVITIES[kind], batch, summary, _NO_LIMIT if kind == "quick" else _BOOKKEEPING)
        return self._track(steps, batch, handle)

    def start_regular(self, ready: Sequence[Step]) -> None:
        calling = sum(flight.steps[0].kind == "model" for flight in self._flights)
        others = [step for step in ready if step.kind != "model"]
        room = _MOST_OTHERS - (len(self._flights) - calling)
        # With a long line of tools waiting, a model call would only add a round of them to the state.
        models = [step for step in ready if step.kind == "model"] if len(others) <= 10 * _MOST_OTHERS else []
        for step in others[:room] + models[: _MOST_MODEL_CALLS - calling]:
            batch = self._batch([step])
            handle = workflow.start_activity(
                names.STEP_ACTIVITIES[step.kind],
                batch,
                result_type=Report,
                start_to_close_timeout=_NO_LIMIT,
                heartbeat_timeout=_HEARTBEAT,
                retry_policy=_RETRY,
                summary=summaries.of_steps(self._state, [step]),
            )
            flight = self._track([step], batch, handle)
            handle.add_done_callback(lambda _, flight=flight: self.landed.append(flight))  # type: ignore[misc]

    def collect(self, flight: Flight) -> dict[str, Outcome]:
        """The outcomes of an activity that has ended. A step that it did not get to is ready again."""
        self._flights.remove(flight)
        for step in flight.steps:
            step.running = False
        if flight.changes:
            messages.forget_skipped(self._state)
        try:
            return self._read(flight.handle.result())
        except (ActivityError, ApplicationError) as error:
            cause = _cause(error)
        if cause.type == names.STEP_FAILED:
            return self._read(Report.model_validate_json(cause.details[0]))
        self._put_back(flight)
        return {step.id: Outcome(error=cause.message, lost=True, credits=step.cost) for step in flight.steps}

    def let_go(self) -> list[Step]:
        """Stop waiting for every activity. The ledger knows how each ends, so their steps can be sent again."""
        steps = [step for flight in self._flights for step in flight.steps]
        for flight in self._flights:
            self._put_back(flight)
        for step in steps:
            step.running = False
        self._flights, self.landed = [], deque(maxlen=0)
        return steps

    async def abandon(self) -> dict[str, Outcome]:
        """Cancel every activity, and learn what each had committed by then."""
        for flight in self._flights:
            flight.handle.cancel()
        if not (steps := self.let_go()):
            return {}
        batch = Batch(flow=self._state.ref, jobs=self._jobs(steps), room=self._room())
        try:
            return (await _local(names.ABANDON_ACTIVITY, batch, f"Cancel {len(steps)} steps", _BOOKKEEPING)).outcomes
        except (ActivityError, ApplicationError):
            return {}

    async def save(self) -> None:
        changes = messages.take_changes(self._state)
        batch = Batch(flow=self._state.ref, changes=changes)
        try:
            await _local(names.SAVE_ACTIVITY, batch, summaries.of_save(self._state, changes), _BOOKKEEPING)
        except (ActivityError, ApplicationError) as error:
            # The read model is a copy. The flow must not stall for want of it.
            workflow.logger.error("The flow could not be saved: %s", _cause(error).message)
        messages.forget_skipped(self._state)

    async def end_task(self) -> None:
        """Have Temporal write down all that has arrived. An empty activity does that sooner than a timer."""
        with suppress(ActivityError):
            await workflow.execute_activity(
                names.SAVE_ACTIVITY,
                Batch(flow=self._state.ref),
                schedule_to_close_timeout=timedelta(seconds=1),
                summary="Write the decision to the history",
            )

    def _read(self, report: Report) -> dict[str, Outcome]:
        self._state.plans |= report.plans
        return report.outcomes

    def _batch(self, steps: Sequence[Step]) -> Batch:
        """Changes for the read model ride along where they can, which saves an activity for each run."""
        state = self._state
        if steps[0].kind == "quick":
            rides = bool(state.unsaved_approvals)  # The rest can wait for the end of the lane.
        else:
            few = len(state.unsaved_runs) + len(state.unsaved_approvals) <= _ROWS_THAT_RIDE
            rides = state.unsaved and few and not messages.saving_waits_until(state)
        changes = messages.take_changes(state) if rides else None
        return Batch(flow=state.ref, jobs=self._jobs(steps), changes=changes, room=self._room())

    def _jobs(self, steps: Sequence[Step]) -> tuple[messages.Job, ...]:
        return tuple(messages.job(self._state, step) for step in steps)

    def _room(self) -> int:
        return (DETAILS_BYTES - self._state.details_bytes) // max(len(self._state.steps), 1)

    def _track(self, steps: Sequence[Step], batch: Batch, handle: workflow.ActivityHandle[Report]) -> Flight:
        for step in steps:
            step.running, step.not_before = True, None
        self._flights.append(flight := Flight(steps, batch.changes, handle))
        handle.add_done_callback(_mark_retrieved)
        return flight

    def _put_back(self, flight: Flight) -> None:
        if flight.changes:
            messages.put_back(self._state, flight.changes)


def _local(name: str, batch: Batch, summary: str, timeout: timedelta) -> workflow.ActivityHandle[Report]:
    return workflow.start_local_activity(
        name, batch, result_type=Report, start_to_close_timeout=timeout, retry_policy=_RETRY, summary=summary
    )


def _cause(error: ActivityError | ApplicationError) -> ApplicationError:
    cause = error.cause if isinstance(error, ActivityError) else error
    return cause if isinstance(cause, ApplicationError) else ApplicationError(str(cause or error))


def _mark_retrieved(handle: asyncio.Task[Report]) -> None:
    """asyncio logs a failure that nobody reads, and nobody reads those of abandoned activities."""
    if not handle.cancelled():
        handle.exception()
