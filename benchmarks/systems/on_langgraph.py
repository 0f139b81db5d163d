"""LangGraph on SQLite, one node for each run, checkpointed before it goes on. Argument: a folder."""

import asyncio
import sys
from itertools import pairwise
from typing import TypedDict
from uuid import uuid4

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from protocol import CHAIN, serve


class State(TypedDict):
    runs: int


async def nothing(_state):
    return {}


async def gate(_state):
    interrupt("May I?")
    return {}


def in_a_row(**nodes):
    graph = StateGraph(State)
    for name, node in nodes.items():
        graph.add_node(name, node)
    for edge in pairwise([START, *nodes]):
        graph.add_edge(*edge)
    return graph


async def invoke(graph, given, thread=None):
    thread = thread or uuid4().hex
    await graph.ainvoke(given, {"configurable": {"thread_id": thread}}, durability="sync")
    return thread


async def main(folder):
    async with AsyncSqliteSaver.from_conn_string(f"{folder}/langgraph.db") as saver:
        chain = in_a_row(**{f"link{link}": nothing for link in range(CHAIN)}).compile(saver)
        gated = in_a_row(first=nothing, gate=gate).compile(saver)
        fan = in_a_row(root=nothing).add_node("leaf", nothing)
        fan.add_conditional_edges("root", lambda state: [Send("leaf", state) for _ in range(1, state["runs"])])
        fan = fan.compile(saver)
        await serve(
            chain=lambda: invoke(chain, {"runs": CHAIN}),
            fan_out=lambda runs: invoke(fan, {"runs": runs}),
            wait=lambda: invoke(gated, {"runs": 2}),
            decide=lambda thread: invoke(gated, Command(resume=True), thread),
        )


asyncio.run(main(*sys.argv[1:]))
