"""Pydantic AI, with one agent shared by all turns."""

import asyncio
from collections.abc import AsyncIterable

from pydantic_ai import Agent
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import common

model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=common.BASE_URL, api_key="none"))
agent = Agent(model, instructions=common.SYSTEM, tools=[common.add])
history = [
    ModelRequest(parts=[UserPromptPart(text)]) if user else ModelResponse(parts=[TextPart(text)])
    for user, text in common.HISTORY
]


async def drain(_context: object, events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


async def turn(prompt: str) -> str:
    handler = drain if common.STREAM else None
    return str((await agent.run(prompt, message_history=history, event_stream_handler=handler)).output)


asyncio.run(common.run("pydantic-ai", turn))
