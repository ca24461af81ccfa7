"""The kernel workloads on autogen-core. Its one-way send is a publish, so each agent has its own topic source."""

import asyncio
import time
from dataclasses import dataclass

from autogen_core import AgentId, BaseAgent, SingleThreadedAgentRuntime, TopicId, TypeSubscription

import common
from common import arg

samples: list[float] = []


@dataclass
class Msg:
    kind: str
    value: float = 0


class Counter(BaseAgent):
    def __init__(self) -> None:
        super().__init__("counter")
        self.count, self.served_at = 0, 0.0

    async def on_message_impl(self, message: Msg, ctx: object) -> int | None:
        if message.kind == "report":
            return self.count
        if message.kind == "inc":
            self.count += 1
            if message.value:
                samples.append(time.perf_counter() - message.value)
        elif left := message.value:
            self.count += 1
            if left % 202 == 2:
                self.served_at = time.perf_counter()
            elif left % 202 == 0 and self.served_at:
                samples.append(time.perf_counter() - self.served_at)
            await self.publish_message(Msg("ball", left - 1), TopicId("t", str((left - 1) % 2)))
        return None


async def main() -> None:
    runtime = SingleThreadedAgentRuntime()
    await Counter.register(runtime, "counter", Counter)
    await runtime.add_subscription(TypeSubscription("t", "counter"))
    runtime.start()
    n = 2 if common.WORKLOAD == "pingpong" else arg("agents", 1000)

    async def expect(count: int) -> None:
        for i in range(n):
            assert await runtime.send_message(Msg("report"), AgentId("counter", str(i))) == count

    before, span = common.memory("VmRSS"), common.Span()
    await expect(0)
    if common.WORKLOAD == "idle":
        each = (common.memory("VmRSS") - before) / n
        return common.report("autogen", n, span.stop(), [], bytes_per_agent=round(each, 1))

    topics = [TopicId("t", str(i)) for i in range(n)]
    span = common.Span()
    if common.WORKLOAD == "fanout":
        ops = arg("messages", 20_000)
        each = ops // n
        for i in range(ops):
            await runtime.publish_message(Msg("inc", time.perf_counter() if i % 1009 == 0 else 0), topics[i % n])
    else:
        ops = each = arg("trips", 5000)
        await runtime.publish_message(Msg("ball", 2 * ops), topics[0])
    await runtime.stop_when_idle()
    spent = span.stop()
    runtime.start()
    await expect(each)
    common.report("autogen", ops, spent, samples)


asyncio.run(main())
