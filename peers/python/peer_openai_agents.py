"""The OpenAI Agents SDK, over Chat Completions and with tracing off."""

import asyncio

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import common

set_tracing_disabled(True)
model = OpenAIChatCompletionsModel("mock", AsyncOpenAI(base_url=common.BASE_URL, api_key="none"))
agent = Agent(name="adder", instructions=common.SYSTEM, model=model, tools=[function_tool(common.add)])
history = [{"role": "user" if user else "assistant", "content": text} for user, text in common.HISTORY]


async def turn(prompt: str) -> str:
    messages = [*history, {"role": "user", "content": prompt}]
    if not common.STREAM:
        return str((await Runner.run(agent, messages, max_turns=common.MAX_STEPS)).final_output)
    result = Runner.run_streamed(agent, messages, max_turns=common.MAX_STEPS)
    async for _ in result.stream_events():
        pass
    return str(result.final_output)


asyncio.run(common.run("openai-agents", turn))
