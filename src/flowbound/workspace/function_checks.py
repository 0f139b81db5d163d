"""Checks that import an agent's functions."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from flowbound.core.data import suggest
from flowbound.core.definitions.agent import Agent, Tool
from flowbound.core.fields import Field
from flowbound.core.rules import ORDERINGS
from flowbound.errors import InvalidInput, NotFound
from flowbound.functions.loader import ImportFailed, load_function
from flowbound.functions.signature import Signature, parameters_after_ctx, signature_of
from flowbound.workspace.code import Code, functions_of
from flowbound.workspace.problems import Finding, KeyPath, Problem, sentence


def check_functions(name: str, agent: Agent, code: Code) -> Iterator[Finding | Problem]:
    for path, function_name in functions_of(agent):
        try:
            with redirect_stdout(sys.stderr):  # a module's own prints must not end up in JSON output
                function = load_function(code.snapshot, function_name)
            if path[0] == "tools":
                yield from _check_tool(name, path[:2], agent.tools[str(path[1])], signature_of(function))
            elif needed := [each.name for each in parameters_after_ctx(function) if each.default is each.empty]:
                raise InvalidInput(f"it gets `ctx` alone, so remove `{needed[0]}` or give it a default")
        except ImportFailed as error:
            yield Problem(error.file, error.line, sentence(error.cause))
        except NotFound as error:
            yield Finding(name, path, str(error))
        except InvalidInput as error:
            role = "a tool" if path[0] == "tools" else f"the {path[-1]}"
            yield Finding(name, path, f"`{function_name}` cannot be {role}: {error}.")


def _check_tool(agent: str, path: KeyPath, tool: Tool, signature: Signature) -> Iterator[Finding]:
    if tool.approval and not tool.writes:
        message = "It needs approval but is not marked `writes`, so a test flow really calls it. Add `writes: true`."
        yield Finding(agent, (*path, "approval"), message, is_warning=True)
    for index, rule in enumerate(tool.approval.only_if if tool.approval else ()):
        place = (*path, "approval", "if", index)
        try:
            field = _field_for(_options_at(rule.field, signature.schema))
            if not (field and field.type == "text" and rule.op in ORDERINGS):  # the text may be an amount
                rule.operand(field)
        except NotFound as error:
            yield Finding(agent, (*place, "field"), f"`{tool.function}` has no parameter {error}")
        except InvalidInput as error:
            yield Finding(agent, (*place, "value"), f"The rule `{rule}` cannot apply: {error}.")


def _options_at(path: str, root: dict[str, Any]) -> list[dict[str, Any]]:
    """The schemas that the value at a dotted path may have. A misspelt path would let every call through unheld."""

    def options_of(schema: dict[str, Any]) -> list[dict[str, Any]]:
        options = [option for option in schema.get("anyOf", [schema]) if option.get("type") != "null"]
        return [root["$defs"][each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in options]

    options = [root]
    for part in path.split("."):
        if len(options) != 1:
            return [{}]
        (schema,) = options
        if "properties" in schema and schema.get("additionalProperties", False) is False:
            if part not in schema["properties"]:
                raise NotFound(f"`{path}`. {suggest(part, schema['properties'])}")
            options = options_of(schema["properties"][part])
        elif "items" in schema and not part.isdecimal():
            raise NotFound(f"`{path}`. A list takes a position there, such as `0`.")
        else:
            options = options_of(schema.get("items", {}))
    return options


def _field_for(options: list[dict[str, Any]]) -> Field | None:
    """The type that a parameter compares by, where it has a simple one."""
    types = {str(option.get("type")) for option in options}
    is_decimal = types == {"number", "string"}
    if is_decimal or types <= {"integer", "number"}:
        return Field(type="number")
    if types == {"string"} and len(options) == 1 and "enum" in options[0]:
        return Field(type="choice", options=options[0]["enum"])
    if types in ({"string"}, {"boolean"}):
        return Field(type="text" if types == {"string"} else "boolean")
    return None
