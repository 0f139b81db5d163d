"""The plugin as a user's project meets it: in a pytest process with no configuration and no other plugin."""

import os
import subprocess
import sys
import textwrap


def run_pytest(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    command = [sys.executable, "-m", "pytest", "-p", "flowbound.testing.plugin", f"--basetemp={folder / 'tmp'}"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200).stdout


def test_a_project_that_does_not_use_it_loads_nothing_and_one_that_misplaces_it_is_told(tmp_path):
    tests = """
        import sys

        def test_nothing_is_loaded():
            ours = {name for name in sys.modules if name.startswith(("flowbound", "temporalio", "pydantic"))}
            assert ours == {"flowbound", "flowbound.testing", "flowbound.testing.plugin"}

        def test_with_no_workspace(flowbound): ...
    """
    output = run_pytest(tmp_path, {"test_it.py": tests})

    assert "1 passed, 1 error" in output
    assert "define a fixture `flowbound_folder`" in output


def test_a_failure_gives_the_cause_and_the_flow_and_none_of_our_frames(tmp_path):
    output = run_pytest(
        tmp_path,
        {
            "workspace.yml": "name: shop",
            "agents/desk.yml": "automations: {work: {action: fn.work, attempts: 1}}",
            "functions/fn.py": "def work(ctx): raise ValueError('no basil')",
            "tests/test_it.py": "def test_it(flowbound): flowbound.run('desk.work').assert_completed()",
        },
    )
    print(output)

    failure, _, flows = output.partition("- Flows -")
    assert "Expected 0 failed runs, found 1." in failure
    assert "no basil" in failure
    assert "flowbound/testing/" not in failure
    assert "└── desk.work" in flows
    assert "1 failed in" in output
