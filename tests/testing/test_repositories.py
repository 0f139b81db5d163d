import shutil
import subprocess
from pathlib import Path

import pytest

from flowbound.client import Start

EXAMPLE = Path(__file__).parents[2] / "examples/devteam"


@pytest.fixture(params=["on a branch", "detached"])
def flowbound_folder(request, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "devteam")
    detach = [["checkout", "--detach"], ["commit", "--allow-empty", "-m", "On"]] if request.param == "detached" else []
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Begin"], *detach):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=folder / "project", check=True, capture_output=True)
    return folder


def test_a_coding_agent_leaves_no_trace_in_the_workspace_or_its_repository(flowbound, flowbound_folder):
    def files():
        return {path: path.read_bytes() for path in flowbound_folder.rglob("*") if path.is_file()}

    before = files()
    flow = flowbound.start(Start(space="room", text="@dev mend it", by="ada"))

    assert [call.error for call in flow.run("developer").tool_calls] == [None, None]
    assert "percent // 100" in flow.run("reviewer").tool_calls[-1].result
    assert files() == before
