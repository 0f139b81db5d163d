"""Names that live in Temporal histories and in other people's programs. None of them may change."""

WORKFLOW = "Flow"
STATE_QUERY = "state"
DECIDE = "decide"
STOP = "stop"
WAKE_SIGNAL = "wake"
ASK_SIGNAL = "ask"

OPEN_ACTIVITY = "open_flow"
SAVE_ACTIVITY = "save_flow"
CLAIM_ACTIVITY = "claim_slots"
QUICK_ACTIVITY = "run_quick"
ABANDON_ACTIVITY = "abandon_steps"

BAD_START = "BadStart"
STEP_FAILED = "StepFailed"
DECISION_REFUSED = "DecisionRefused"


def task_queue(workspace: str) -> str:
    return f"flowbound-{workspace}"
