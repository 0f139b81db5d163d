"""The draft against what is published, and the forms for events and automations."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, get_args

from aiohttp import web

from flowbound.core import data
from flowbound.core.builtins import BUILTIN_EVENTS, HANDOFF_TOOLS, tool_names
from flowbound.core.definitions.agent import Event
from flowbound.core.definitions.automation import Trigger
from flowbound.core.fields import RECORD_ONLY_TYPES, FieldType
from flowbound.core.release import Release
from flowbound.errors import InvalidInput, NotFound, Refused
from flowbound.web.api import drafts as api
from flowbound.web.api import workspace
from flowbound.web.paging import Shape
from flowbound.web.routing import Routes
from flowbound.web.templating import link
from flowbound.web.visit import Form, Visit, validated
from flowbound.workspace.problems import WorkspaceError
from flowbound.workspace.references import rule_fields

routes = Routes()

_MAX_ROWS = 20
_FIELD_TYPES = [name for name in get_args(FieldType) if name not in RECORD_ONLY_TYPES]


class Choice(Shape):
    """What has been chosen so far. The rest of the form depends on it."""

    trigger: Literal["event", "schedule", "webhook", "manual"] = "event"
    source: str | None = None
    event: str | None = None


@routes.page("/draft", role="admin")
async def draft(visit: Visit) -> web.Response:
    try:
        compared = await api.get_draft(visit)
        plan = await workspace.publish(visit, workspace.PublishRequest(dry_run=True, draft=compared.draft))
    except (Refused, WorkspaceError) as error:
        return await visit.render("draft.html", plan=None, obstacle=str(error))
    return await visit.render("draft.html", plan=plan, changes=compared.changes)


@routes.page("/agents/{name}/events/new", role="admin")
async def new_event(visit: Visit, name: str) -> web.Response:
    file = await api.get_drafted_agent(visit, name)
    return await visit.render("event_form.html", name=name, file=file, key=None, event=None, types=_FIELD_TYPES)


@routes.page("/agents/{name}/events/{key}/edit", role="admin")
async def edit_event(visit: Visit, name: str, key: str) -> web.Response:
    file = await api.get_drafted_agent(visit, name)
    if (event := file.agent.events.get(key)) is None:
        raise NotFound(f"{file.path} has no event `{data.clip(key, 60)}`.")
    return await visit.render("event_form.html", name=name, file=file, key=key, event=event, types=_FIELD_TYPES)


@routes.action("/agents/{name}/events", role="admin")
async def save_event(visit: Visit, form: Form, name: str) -> str:
    old = (await api.get_drafted_agent(visit, name)).agent.events.get(form.get("key", ""))
    fields = {}
    for row in _rows(form, "field", "key"):
        if row["key"] in fields:
            raise InvalidInput(f"Two fields are called `{row['key']}`.")
        fields[row["key"]] = _field(row, old)
    event = {"description": form.get("description"), "dedupe_hours": form.get("dedupe_hours"), "tool": "tool" in form}
    edit = {"version": form.get("version"), "key": form.get("key"), "replace": "replace" in form}
    await api.put_event(visit, name, validated(api.EventEdit, edit | {"event": event | {"fields": fields}}))
    return link("draft")


@routes.page("/agents/{name}/automations/new", role="admin")
async def new_automation(visit: Visit, name: str) -> web.Response:
    file, choice = await api.get_drafted_agent(visit, name), visit.query(Choice)
    sources = _sources(visit.release)
    source = choice.source if choice.source in sources else next(iter(sources))
    event = choice.event if choice.event in sources[source] else next(iter(sources[source]))
    return await visit.render(
        "automation_form.html",
        name=name,
        file=file,
        trigger=choice.trigger,
        sources=sources,
        source=source,
        event=event,
        tools=[tool for tool in tool_names(file.agent) if tool not in HANDOFF_TOOLS],
    )


@routes.action("/agents/{name}/automations", role="admin")
async def save_automation(visit: Visit, form: Form, name: str) -> str:
    given = {key: text.strip() for key, text in form.items() if text.strip()}
    automation: dict[str, Any] = {key: given[key] for key in ("check", "action") if key in given}
    if when := _trigger(visit.release, given):
        automation["when"] = when
    if "prompt" in given:
        allow = [key.removeprefix("allow.") for key in given if key.startswith("allow.")]
        automation["task"] = {"prompt": given["prompt"], "allow": allow, "allow_writes": "allow_writes" in given}
    if "channel" in given:
        automation["notify"] = {"channel": given["channel"]}
    edit = {"version": given.get("version"), "name": given.get("name"), "automation": automation}
    await api.add_automation(visit, name, validated(api.NewAutomation, edit))
    return link("draft")


def _sources(release: Release) -> dict[str, dict[str, list[str]]]:
    """The published events by who raises them, each with its fields."""
    sources: dict[str, dict[str, list[str]]] = {}
    for name, event in release.events.items():
        sources.setdefault(name.partition(".")[0], {})[name] = list(event.fields)
    return sources | {"Built in": {name: list(fields) for name, fields in BUILTIN_EVENTS.items()}}


def _rows(form: Form, prefix: str, needed: str) -> Iterator[dict[str, str]]:
    """The rows of a form whose `needed` column is filled in. Their inputs are named `prefix.number.column`."""
    for start in (f"{prefix}.{number}." for number in range(_MAX_ROWS)):
        row = {key.removeprefix(start): text.strip() for key, text in form.items() if key.startswith(start)}
        if row.get(needed):
            yield row


def _field(row: dict[str, str], event: Event | None) -> dict[str, Any]:
    old, description = event.fields.get(row["key"]) if event else None, row.get("description", "")
    if old and old.description.strip() == description:
        description = old.description  # with the line end that a YAML block gives it
    field = {"type": row.get("type"), "description": description, "required": "required" in row}
    if row.get("type") != "choice":
        return field
    typed = row.get("options", "")
    # An option may have a comma in it, which only the file can say.
    return field | {"options": old.options if old and ", ".join(old.options) == typed else _listed(typed)}


def _trigger(release: Release, given: Form) -> dict[str, Any] | None:
    when: dict[str, Any]
    if "schedule" in given:
        return {"schedule": given["schedule"]}
    if "secret_env" in given:
        when = {"webhook": {"secret_env": given["secret_env"], "scheme": given.get("scheme", "standard")}}
    elif "event" in given:
        when = {"event": given["event"]}
    else:
        return None
    return when | {"rules": [_rule(release, validated(Trigger, when), row) for row in _rows(given, "rule", "field")]}


def _rule(release: Release, trigger: Trigger, row: dict[str, str]) -> dict[str, Any]:
    types = [field and field.type for field in rule_fields(release, trigger, row["field"])]
    is_text = bool(types) and all(each not in (None, "number", "boolean") for each in types)

    def read(text: str) -> Any:
        with suppress(InvalidInput, ArithmeticError):
            return text if is_text else data.parse(text, parse_float=data.faithful)
        return text

    op, typed = row.get("op"), row.get("value", "")
    if op in ("exists", "missing"):
        return {"field": row["field"], "op": "exists", "value": op == "exists"}
    return {"field": row["field"], "op": op, "value": [*map(read, _listed(typed))] if op == "in" else read(typed)}


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
