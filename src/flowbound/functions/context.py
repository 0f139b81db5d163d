"""`ctx`: what a check, an action or a tool is given."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict

import aiohttp
import structlog

from flowbound.core.data import clip, suggest
from flowbound.core.flow.values import place_id
from flowbound.core.intents import Intents, Write
from flowbound.core.views import EffectView
from flowbound.errors import InvalidInput, NotFound
from flowbound.functions.http import Sessions
from flowbound.functions.threads import in_thread

_EFFECTS_NOTED = 100


class Record(TypedDict):
    type: str
    id: str
    values: dict[str, Any]


class World(Protocol):
    """What a context cannot answer from memory. A worker backs it with the store, and a unit test with dicts."""

    async def records(self, record_type: str, texts: Mapping[str, str]) -> list[Record]:
        """The records of a type. It may leave out those whose fields differ from `texts`."""

    async def record(self, record_id: str) -> Record | None: ...

    async def once(self, identity: str, *, shared: bool, do: Callable[[], Awaitable[Any]]) -> Any:
        """What `do` returned under this identity, calling it if it never has. `shared` ones outlive the flow."""


@dataclass(frozen=True)
class Trigger:
    payload: Any
    """The event, the webhook's body, or the input of run now."""

    @property
    def data(self) -> Any:
        """An event's data: short for `payload["data"]`."""
        return self.payload["data"]


class Noted:
    """The result of a call that is already complete. It may be awaited, and nothing is lost if it is not."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Context:
    """Events, records and approval requests take effect exactly once, and only if the function returns."""

    def __init__(
        self,
        *,
        agent: str,
        flow_id: str,
        idempotency_key: str,
        payload: Any,
        intents: Intents,
        world: World,
        check: Any = None,
        test: bool = False,
    ) -> None:
        self.agent = agent
        self.flow_id = flow_id
        self.idempotency_key = idempotency_key
        """The same on every attempt. Pass it to outside services that take one."""
        self.test = test
        self.trigger = Trigger(payload)
        self.check = check
        """What the automation's check returned."""
        self.log: structlog.stdlib.BoundLogger = structlog.get_logger("function")
        self.events = Events(intents)
        self.approvals = Approvals(intents)
        self.records = Records(intents, world, idempotency_key)
        self._intents, self._world = intents, world
        self._uses: Counter[str] = Counter()
        self._sessions = Sessions(held_back=(lambda request: self._note(request, "simulated")) if test else None)

    @property
    def http(self) -> aiohttp.ClientSession:
        """In a test flow only GET and HEAD go out; any other request is answered 200 with `{}`."""
        return self._sessions.session

    async def effect(
        self, name: str, function: Callable[..., Any], /, *args: Any, key: object = None, simulated: Any = None
    ) -> Any:
        """Call `function(*args)` unless it has returned before: in this run or, under this name and `key`, in any flow.

        The result comes back as JSON would hold it. A test flow calls nothing and returns `simulated`.
        """
        if self.test:
            self._note(name, "simulated")
            return simulated
        self._uses[name] += key is None
        place = (self.idempotency_key, self._uses[name]) if key is None else (key,)
        called = False

        async def do() -> Any:
            nonlocal called
            called = True
            result = function(*args) if inspect.iscoroutinefunction(function) else await in_thread(function, *args)
            return await result if inspect.isawaitable(result) else result

        once = self._world.once(place_id(name, *place, length=32), shared=key is not None, do=do)
        # A thread cannot be interrupted, so its result must be kept even if this attempt is given up.
        result = await (once if inspect.iscoroutinefunction(function) else asyncio.shield(once))
        self._note(name, "done" if called else "reused")
        return result

    async def aclose(self) -> None:
        """Close `http`. The next use opens it again."""
        await self._sessions.aclose()

    def _note(self, name: str, status: str) -> None:
        if len(self._intents.effects) < _EFFECTS_NOTED:
            self._intents.effects.append(EffectView.model_validate({"name": clip(str(name), 200), "status": status}))


class Events:
    def __init__(self, intents: Intents) -> None:
        self._intents = intents

    def publish(self, key: str, data: Mapping[str, Any] | None = None, dedupe_key: str | int | None = None) -> Noted:
        """Publish one of the agent's events. Raises InvalidInput at once if it breaks a rule."""
        self._intents.publish(key, {} if data is None else data, dedupe_key)
        return Noted()


class Approvals:
    def __init__(self, intents: Intents) -> None:
        self._intents = intents

    def request(
        self,
        title: str,
        data: Any = None,
        *,
        key: str | None = None,
        approvers: Sequence[str] | None = None,
        expires_hours: float | None = None,
    ) -> Noted:
        """Ask a person. The answer arrives later in the flow, as the event `approval.decided`."""
        self._intents.request(title, data, key, approvers, expires_hours)
        return Noted()


class Records:
    """A function sees what is committed, with its own writes on top."""

    def __init__(self, intents: Intents, world: World, place: str) -> None:
        self._intents, self._world, self._place = intents, world, place

    async def create(self, type: str, values: Mapping[str, Any]) -> Record:
        await self._check_references(type, values)
        record_id = place_id(self._place, len(self._intents.writes), length=20)
        return _written(self._intents.write(type, record_id, values, None), {})

    async def update(self, type: str, id: str, values: Mapping[str, Any]) -> Record:
        """Change the given fields, and leave the others."""
        record = await self.get(type, id)
        if record is None:
            raise NotFound(f"There is no `{type}` record with the id {clip(repr(id), 60)}.")
        await self._check_references(type, values)
        return _written(self._intents.write(type, id, values, record["values"]), record["values"])

    async def get(self, type: str, id: str) -> Record | None:
        self._intents.record_type(type)
        record = await self._current(id)
        return record if record and record["type"] == type else None

    async def find(self, type: str, /, **equal: Any) -> list[Record]:
        """The records whose fields equal these values, oldest first. Values compare by the field's type."""
        fields = self._intents.record_type(type).fields
        for key in equal.keys() - fields.keys():
            raise InvalidInput(f"A `{type}` has no field `{key}`. {suggest(key, fields)}")

        def typed(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: None if values.get(key) is None else fields[key].read(values[key]) for key in equal}

        wanted = typed(equal)
        texts = {key: value for key, value in wanted.items() if isinstance(value, str)}
        found = {record["id"]: record for record in await self._world.records(type, texts)}
        for record_id in dict.fromkeys(write.id for write in self._intents.writes if write.type == type):
            if record := await self._current(record_id):
                found[record_id] = record
        return [record for record in found.values() if typed(record["values"]) == wanted]

    async def first(self, type: str, /, **equal: Any) -> Record | None:
        return next(iter(await self.find(type, **equal)), None)

    async def _current(self, record_id: str) -> Record | None:
        writes = [write for write in self._intents.writes if write.id == record_id]
        record = None if writes and writes[0].is_new else await self._world.record(str(record_id))
        for write in writes:
            record = _written(write, record["values"] if record else {})
        return record

    async def _check_references(self, type: str, values: object) -> None:
        for key, field in self._intents.record_type(type).fields.items():
            if field.type == "reference" and isinstance(values, Mapping) and isinstance(values.get(key), str):
                record = await self._current(values[key])
                if record is None or record["type"] != (field.to or record["type"]):
                    raise InvalidInput(f"`{key}`: no {field.to or 'record'} has the id {clip(repr(values[key]), 60)}.")


def _written(write: Write, before: Mapping[str, Any]) -> Record:
    return Record(type=write.type, id=write.id, values={**before, **write.values})
