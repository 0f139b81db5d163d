"""The model is scripted, by workspace.yml unless a test says otherwise. The edits and the command are real."""

import shutil
import subprocess
from pathlib import Path

import pytest

from flowbound.client import Start
from flowbound.testing import tool_call


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


@pytest.fixture
def flowbound_folder(tmp_path):
    """A copy of the workspace, in which project/ is a git repository."""
    local = shutil.ignore_patterns(".*", "tests")
    folder = shutil.copytree(Path(__file__).parents[1], tmp_path / "devteam", ignore=local)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        git(folder / "project", *arguments)
    return folder


def say(flowbound, text):
    return flowbound.start(Start(space="discounts", text=text, by="ada"))


def commands_run(flow):
    calls = (call for run in flow.runs("tester") for call in run.tool_calls)
    return [call.result for call in calls if call.tool == "run_command" and not call.held]


def test_the_workspace_has_no_warnings(flowbound):
    assert flowbound.warnings == []


def test_the_fix_is_handed_on_and_passes_once_the_command_is_approved(flowbound):
    flow = say(flowbound, "@dev the discount is wrong")

    flow.assert_awaiting_approval().assert_ran("developer", "reviewer", "tester")
    assert commands_run(flow) == []

    (output,) = commands_run(flow.approve(by="ada").assert_completed())
    assert "Ran 2 tests" in output
    assert "OK" in output


def test_without_the_fix_the_command_finds_the_bug(flowbound):
    (output,) = commands_run(say(flowbound, "@tester run the tests").approve())

    assert "FAILED (failures=1)" in output


def test_a_rejected_command_is_not_run(flowbound):
    flow = say(flowbound, "@tester run the tests").reject().assert_completed()

    assert commands_run(flow) == []


def test_the_reviewer_cannot_edit(flowbound):
    edit = tool_call("edit_file", path="shop/prices.py", old="cents - percent", new="0")
    flowbound.script("reviewer", edit, tool_call("read_file", path="shop/prices.py"), "I could not change it.")

    edited, read = say(flowbound, "@reviewer mend it yourself").run("reviewer").tool_calls

    assert edited.error
    assert "cents - percent" in read.result
