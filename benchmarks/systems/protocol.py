"""Each system lives in a process of its own. It reads the name of a piece of work, does it, and prints the seconds."""

import asyncio
import gc
import sys
import time

CHAIN = 6
AT_ONCE = 50
CHAINS = 150


async def serve(*, chain, fan_out, wait, decide):
    """`wait` starts work and returns once it waits for a person. `decide` takes its result, and returns at the end."""

    async def chains():
        async def in_a_row():
            for _ in range(CHAINS // AT_ONCE):
                await chain()

        await asyncio.gather(*(in_a_row() for _ in range(AT_ONCE)))

    works = {"chain": chain, "chains": chains, "fan_out_50": lambda: fan_out(50), "fan_out_500": lambda: fan_out(500)}
    gc.freeze()  # as `flowbound worker` does
    print("= 0", flush=True)
    while name := (await asyncio.to_thread(sys.stdin.readline)).strip():
        waiting = await wait() if name == "decision" else None
        started = time.perf_counter()
        await (decide(waiting) if name == "decision" else works[name]())
        print("=", time.perf_counter() - started, flush=True)
