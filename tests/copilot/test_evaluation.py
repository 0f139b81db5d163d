"""The evaluation's checks tell right answers from wrong ones. This says nothing of how a real model does."""

from decimal import Decimal
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from flowbound import starter
from flowbound.copilot import evaluation
from flowbound.copilot.session import Proposal
from flowbound.workspace.scratch import Scratch

ANSWERS = YAML(typ="safe").load(Path(__file__).with_name("answers.yml"))


def proposal(folder, answer, *replacements):
    scratch = Scratch(folder)
    files = {path: scratch.read(path) for path in scratch.files}
    for path, text in answer.get("add", {}).items():
        files[path] = files.get(path, "") + text
    files["workspace.yml"] = files["workspace.yml"].replace("records:\n", f"records:\n  {answer.get('records', '')}\n")
    for path, text in files.items():
        for old, new in filter(None, (answer.get("edit"), *replacements)):
            text = text.replace(old, new) if path in answer.get("add", files) else text
        scratch.write(path, text.encode())
    return Proposal("", scratch.changes(), [], None, Decimal(0), "scripted")


@pytest.mark.parametrize("case", evaluation.cases(), ids=lambda case: case.name)
async def test_a_right_answer_passes_and_neither_a_slip_nor_doing_nothing_does(shop, trials, tmp_path, case):
    starter.create(folder := tmp_path / "basil")
    settings = folder / "workspace.yml"
    settings.write_text(settings.read_text().replace("name: shop", f"name: {shop.name}"))
    await shop.start_worker()

    async def faults(answer, *slips):
        return (await evaluation.judge(case, proposal(folder, answer, *slips), folder, trials, 100)).faults

    answer = ANSWERS[case.name]
    assert await faults(answer) == []
    assert " fits " in (await faults(answer, answer["slip"]))[0]
    assert await faults({})
