"""A run's life after admission: one stage after another, then waiting for its approvals, then its end."""

from decimal import Decimal

from flowbound.core.flow import admission, budget, turns
from flowbound.core.flow.state import FlowState, Run, Stage, Step, Turn


def start_ready(state: FlowState) -> None:
    """Begin each admitted run that has nothing left to wait for."""
    waiting, state.starting = state.starting, []
    for run in map(state.runs.__getitem__, waiting):
        fit = budget.fit(state, run.unpaid)
        if fit == "never":
            state.stop("credits")
            admission.withdraw(state, run, "flow_limit")
            _hand_back(state, run)
        elif fit == "later" or _follows_open_turn(state, run):
            state.starting.append(run.id)
        else:
            budget.charge(state, run, run.agent, run.unpaid)
            run.unpaid = Decimal(0)
            advance(state, run)


def advance(state: FlowState, run: Run) -> None:
    """Go on to the run's next stage."""
    state.touch(run)
    if run.todo:
        _enter(state, run, run.todo.pop(0))
    else:
        run.status = "waiting"
        _hand_back(state, run)
        end_if_decided(state, run)


def end_if_decided(state: FlowState, run: Run) -> None:
    if run.status != "waiting":
        return
    if not any(approval.run == run.id for approval in state.pending()):
        end(state, run)
    # A failure is not kept quiet until someone decides, which may take all night.
    if run.error and not run.announced and "run.failed" in state.heard:
        run.announced = True
        state.push(Step(id=f"{run.id}:failed", kind="announce", run=run.id, name="run.failed"))


def end(state: FlowState, run: Run) -> None:
    run.status, run.ended_at, run.todo = "failed" if run.error else "completed", state.now, []
    state.totals.failed_runs += bool(run.error)
    state.touch(run)


def stage_id(run_id: str, stage: Stage) -> str:
    return f"{run_id}:{'functions' if stage == 'quick' else stage}"


def _enter(state: FlowState, run: Run, stage: Stage) -> None:
    held = state.approvals[run.approval].ask.held if run.approval else None
    if stage == "turn":
        callers, resumes = (held.callers, held.turn) if held else ((), None)
        turns.begin(state, Turn(id=run.id, run=run.id, agent=run.agent, callers=callers, resumes=resumes))
        return
    step = Step(id=stage_id(run.id, stage), kind=stage, run=run.id)
    if held and stage == "tool":
        step.name, step.cost = held.tool, held.cost
    if stage in ("claim", "functions", "quick") and not state.ref.test:
        run.in_slot = True
    state.push(step)


def _follows_open_turn(state: FlowState, run: Run) -> bool:
    """A continuation takes over a conversation, so the run that holds the conversation must be done with it."""
    return bool(run.approval and run.parent and state.runs[run.parent].status == "running")


def _hand_back(state: FlowState, run: Run) -> None:
    """Give the run's reply to the call that waits for it, unless that call has timed out."""
    if run.answers and state.steps.pop(run.answers, None):
        error = "the flow has reached a limit" if run.status == "skipped" else run.error
        turns.resolve(state, run.answers, turns.answer_from(run.agent, run.reply, error))
        caller = state.runs[run.parent or ""]
        if caller.id not in state.turns:
            advance(state, caller)
