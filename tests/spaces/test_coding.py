import asyncio

from support.model_servers import Call, Reply


def edit(old, new):
    return Call("edit_file", {"path": "app/app.py", "old": old, "new": new})


READ = Call("read_file", {"path": "app/app.py"})


async def test_agents_of_one_space_share_edits_and_another_space_does_not(room, repository, git):
    both = asyncio.Barrier(2)

    def editing(call):
        async def play(request):
            if request.round == 1:
                await both.wait()
            return [Reply(calls=[call]), Reply(calls=[READ]), "Done."][request.round]

        return play

    scripts = {"a": editing(edit("1", "10")), "b": editing(edit("= 2", "= 20")), "c": [Reply(calls=[READ]), "Read."]}
    await room.open(scripts, {"c": {"files": "read"}}, repositories={"app": {"source": "../the project"}})
    await room.say("@a @b edit")
    await room.say("@c read", "elsewhere")

    assert room.asked("a")[2].results[1] == room.asked("b")[2].results[1] == "first = 10\nsecond = 20\n"
    assert room.asked("c")[1].results == [(repository / "app.py").read_text()] == ["first = 1\nsecond = 2\n"]
    assert len(git(repository, "worktree", "list").splitlines()) == 3
    assert {"write_file", "run_command"} & room.asked("a")[0].tools.keys() == {"write_file"}
    assert "write_file" not in room.asked("c")[0].tools


async def test_a_command_waits_for_approval_and_runs_as_corrected(room, repository, git):
    script = [Reply(calls=[Call("run_command", {"command": "touch app/asked"})]), "Asked.", "Ran."]
    await room.open({"a": script}, {"a": {"shell": True}}, repositories={"app": {"source": str(repository)}})
    flow = await room.say("@a go")
    assert flow.status == "awaiting_approval"
    assert not room.shop.settings.spaces_dir.exists()

    command = "cd app && git commit -q --allow-empty -m Empty && ls"
    await room.shop.client.approve(flow.id, flow.approvals[0].id, by="mert", args={"command": command})
    await room.shop.ended(flow.id)
    assert 'Exit status 0.\\napp.py"' in room.asked("a")[2].text
    assert git(repository, "log", "-1", "--format=%an", f"flowbound/{room.shop.name}/room") == "a"


async def test_a_result_has_no_variable_that_was_passed_and_survives_any_file_name(room, monkeypatch):
    monkeypatch.setenv("GH_PAT", "not-named-like-a-secret")
    calls = [Call("run_command", {"command": r"""echo $GH_PAT; touch "$(printf 'caf\351')" """}), Call("list_files")]
    await room.open({"a": [Reply(calls=calls), "Done."]}, {"a": {"shell": {"approval": False, "env": ["GH_PAT"]}}})
    await room.say("@a go")
    assert room.asked("a")[1].results == ["Exit status 0.\n<GH_PAT>", ".agents/\nAGENTS.md\ncaf?"]


async def test_a_test_flow_reads_and_changes_nothing_and_plan_mode_has_no_writing_tool(room, repository, git):
    calls = [edit("1", "10"), Call("run_command", {"command": "touch app/x"}), READ, Call("list_files", {"path": "no"})]
    agents = {"a": {"shell": {"approval": False}}}
    await room.open({"a": [Reply(calls=calls), "Done."]}, agents, repositories={"app": {"source": str(repository)}})
    await room.shop.test(space="room", text="@a go", by="ada")

    edited, ran, read, listed = room.asked("a")[1].results
    assert edited.startswith("Simulated")
    assert (ran, read, listed) == (edited, "first = 1\nsecond = 2\n", "Error: No such file or directory.")
    assert not room.shop.settings.spaces_dir.exists()
    assert git(repository, "branch", "--list", "flowbound/*") == ""

    await room.say_to_nobody("@a")
    await room.change(mode="plan")
    await room.say("Go")
    assert {"read_file", "edit_file", "write_file", "run_command"} & room.asked("a")[2].tools.keys() == {"read_file"}
