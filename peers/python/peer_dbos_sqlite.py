"""DBOS on SQLite at its leanest: a bare aiohttp loop whose model requests and tool calls are steps."""

import asyncio
import json
from pathlib import Path
from typing import Any

import aiohttp
from dbos import DBOS

import common

Message = dict[str, Any]

FOLDER = Path(common.PARAMS["dir"])
NUMBER = {"type": "integer"}
PARAMETERS = {"type": "object", "properties": {"a": NUMBER, "b": NUMBER}, "required": ["a", "b"]}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Add two integers.", "parameters": PARAMETERS}}]

DBOS(config={"name": "peer", "system_database_url": f"sqlite:///{FOLDER / 'state.db'}", "log_level": "ERROR"})
add = DBOS.step()(common.add)
http: aiohttp.ClientSession


@DBOS.step()
async def ask(messages: list[Message]) -> Message:
    body = {"model": "mock", "messages": messages, "tools": TOOLS}
    async with http.post(f"{common.BASE_URL}/chat/completions", json=body) as response:
        return dict((await response.json())["choices"][0]["message"])


@DBOS.workflow()
async def turn(prompt: str) -> str:
    messages: list[Message] = [{"role": "system", "content": common.SYSTEM}, {"role": "user", "content": prompt}]
    while (reply := await ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = await add(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})
    return str(reply["content"])


async def main() -> None:
    global http
    if common.WORKLOAD != "durable":
        raise SystemExit("this peer does only the workload `durable`")
    DBOS.launch()
    async with aiohttp.ClientSession() as http:
        result = await common.measure(turn)
    DBOS.destroy()
    size = sum(file.stat().st_size for file in FOLDER.iterdir())
    common.report("dbos-sqlite", *result, disk_bytes=size, disk_bytes_per_turn=size // (common.tool_runs // 3))


asyncio.run(main())
