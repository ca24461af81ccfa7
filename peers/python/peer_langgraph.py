"""LangGraph through `langchain.agents.create_agent`, its standard tool-calling graph."""

import asyncio
import os
import signal
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI

import common
from common import arg

model = ChatOpenAI(model="mock", base_url=common.BASE_URL, api_key="none", use_responses_api=False)
history = [(HumanMessage if user else AIMessage)(text, id=text[:4]) for user, text in common.HISTORY]


def build(tool: Callable[[int, int], Awaitable[int]] = common.add, **options: object) -> Any:
    return create_agent(model, tools=[tool], system_prompt=common.SYSTEM, **options)


async def invoke(graph: Any, prompt: str | None, thread: str | None = None) -> str:
    """A prompt of None resumes the thread."""
    given = prompt and {"messages": [*history, HumanMessage(prompt)]}
    options = {}
    if thread:
        options = {"config": {"configurable": {"thread_id": thread}}, "durability": arg("durability", "async")}
    if common.STREAM:
        async for mode, item in graph.astream(given, stream_mode=["messages", "values"], **options):
            if mode == "values":
                state = item
    else:
        state = await graph.ainvoke(given, **options)
    return str(state["messages"][-1].content)


def open_store() -> Any:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    return AsyncSqliteSaver.from_conn_string(os.path.join(common.PARAMS["dir"], "state.db"))


async def durable() -> None:
    async with open_store() as store:
        await store.setup()
        graph = build(checkpointer=store)
        written = common.proc("io", "write_bytes")
        if common.WORKLOAD == "durable":
            result = await common.measure(lambda prompt: invoke(graph, prompt, uuid.uuid4().hex))
        else:
            span = common.Span()
            latency = [
                await common.checked(lambda prompt: invoke(graph, prompt, "thread"), prior=8 * i)
                for i in range(arg("turns", 10))
            ]
            result = len(latency), span.stop(), latency
        written = common.proc("io", "write_bytes") - written
    size = sum(f.stat().st_size for f in Path(common.PARAMS["dir"]).iterdir())
    turns = common.tool_runs // 3  # With the warm-up, whose turns are stored too.
    common.report(
        "langgraph",
        *result,
        disk_bytes=size,
        disk_bytes_per_turn=size // turns,
        written_bytes_per_turn=written // turns,
    )


async def crash() -> None:
    """kill=in-tool dies after the second effect, before the tool returns; kill=after-tool dies
    as the following model call starts; kill=no resumes the thread."""
    from langchain.agents.middleware import wrap_model_call

    kill = arg("kill", "no")

    def die_if(point: str) -> None:
        if kill == point and common.tool_runs == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    async def add(a: int, b: int) -> int:
        """Add two integers."""
        result = await common.add(a, b)
        die_if("in-tool")
        return result

    @wrap_model_call
    async def before_model(request: object, handler: Callable[[object], Awaitable[object]]) -> object:
        die_if("after-tool")
        return await handler(request)

    async with open_store() as store:
        graph = build(add, checkpointer=store, middleware=[before_model])
        common.emit(answer=await invoke(graph, None if kill == "no" else "start=100", "thread"))


async def main() -> None:
    if common.WORKLOAD in ("durable", "thread"):
        await durable()
    elif common.WORKLOAD == "crash":
        await crash()
    else:
        graph = build()
        await common.run("langgraph", lambda prompt: invoke(graph, prompt))


asyncio.run(main())
