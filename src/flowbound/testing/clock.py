"""The workflow that tests run: `Flow`, and one more signal. Production workers never register it."""

from temporalio import workflow

from flowbound.core import names
from flowbound.core.views import FlowView
from flowbound.workflows.flow import Flow

SKIP_SIGNAL = "skip_to_next_expiry"


@workflow.defn(name=names.WORKFLOW)
class FlowThatSkipsTime(Flow):
    @workflow.run
    async def run(self, *arguments: bytes) -> FlowView:
        return await super().run(*arguments)

    @workflow.signal(name=SKIP_SIGNAL)
    def skip_to_next_expiry(self) -> None:
        """A server's clock cannot be moved, so the flow is made older instead. Its own rules do the rest."""
        if (state := self._state) is None or not (pending := state.pending()):
            return
        skipped = min(approval.expires_at for approval in pending) - workflow.now()
        state.ref = state.ref.model_copy(update={"started_at": state.ref.started_at - skipped})
        for approval in pending:
            approval.asked_at -= skipped
            approval.expires_at -= skipped
            state.touch(approval)
        self.wake(b"")
