from flowbound.testing import tool_call

ALERT = {"status": "firing", "service": "checkout", "summary": "5xx above 30%"}
DIAGNOSES = ("logs.diagnose", "metrics.diagnose", "deploys.diagnose")


def test_the_workspace_has_no_warnings(flowbound):
    assert flowbound.warnings == []


def test_three_diagnoses_make_one_summary_and_a_repeated_alert_none(flowbound):
    flowbound.script("commander", "A provider is down. No deploy is to blame.")

    flow = flowbound.webhook("monitor.intake", ALERT)
    repeat = flowbound.webhook("monitor.intake", ALERT)

    flow.assert_completed().assert_ran("monitor.intake", *DIAGNOSES, "commander.summarise")
    assert [event.status for event in repeat.events()] == ["duplicate"]
    assert flowbound.messages("incidents") == ["A provider is down. No deploy is to blame."]


def test_the_rollback_waits_for_on_call(flowbound):
    flowbound.script("commander", tool_call("roll_back", service="checkout", version="v41"), "Asked.", "Rolled back.")

    flow = flowbound.webhook("monitor.intake", ALERT).assert_awaiting_approval()
    assert "roll_back" in flow.messages("oncall")[0]
    assert flowbound.records("rollback") == []

    flow.approve(by="oncall").assert_completed()
    assert flowbound.records("rollback") == [{"service": "checkout", "version": "v41"}]
    assert flow.messages("incidents") == ["Asked.", "Rolled back."]
    assert flow.messages("escalation") == []


def test_an_unanswered_request_is_escalated_and_nothing_is_rolled_back(flowbound):
    flow = flowbound.webhook("monitor.intake", ALERT).expire().assert_completed()

    assert flow.messages("escalation") == ['Nobody answered in time: roll_back(service="checkout", version="v41")']
    assert flowbound.records("rollback") == []


def test_a_failed_rollback_is_escalated(flowbound):
    flow = flowbound.webhook("monitor.intake", ALERT).approve(args={"version": "v7"})

    flow.assert_completed(failed_runs=1)
    [escalation] = flow.messages("escalation")
    assert "checkout has no version v7" in escalation


def test_a_failed_diagnosis_is_escalated_and_the_summary_still_comes(flowbound):
    flowbound.script("logs", *[tool_call("no_such_tool")] * 10)
    flowbound.script("commander", "The logs could not be read.")

    flow = flowbound.webhook("monitor.intake", ALERT).assert_completed(failed_runs=1)

    assert flow.messages("escalation")[0].startswith("logs.diagnose failed")
    assert flow.messages("incidents") == ["The logs could not be read."]
