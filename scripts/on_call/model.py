"""A mock of OpenAI's chat API, which follows the example's instructions and its runbook for errors by fixed rules.

It decides from the real messages and tool results. It shows that the parts work together, and nothing of a model's judgement.
"""

import json
import re
import uuid
from dataclasses import dataclass

from .web import Request, Response

ALERTS = re.compile(r"(An event has|\d+ events have) arrived")
FOLLOW_UP = re.compile(r"The follow-up that you set .*restart of (\S+) in (\S+) held", re.DOTALL)
RUNBOOKS_QUERY = re.compile(r'^ +(\{.*"SERVICE".*\})$', re.MULTILINE)


@dataclass
class Reply:
    text: str = ""
    tool: str = ""
    arguments: object = None


SUMMARY = Reply("The service has leaked its connections several times.")


def health(result: str) -> tuple[float, float] | None:
    """The percentages of errors and of the pool in an answer of Prometheus, if it has both."""
    try:
        values = {it["metric"]["__name__"]: float(it["value"][1]) for it in json.loads(result)["data"]["result"]}
        return values["service:errors:percent"], values["service:pool_used:percent"]
    except (ValueError, KeyError):
        return None


def query(runbook: str, service: str, env: str) -> Reply:
    written = RUNBOOKS_QUERY.findall(runbook)[0]
    return Reply(tool="metrics", arguments={"query": written.replace("SERVICE", service).replace("ENV", env)})


def on_alerts(message: str, results: list[str], follow_up_after: str) -> Reply:
    first = next(line for line in message.splitlines() if line.startswith("{"))
    labels = json.loads(first)["payload"]["commonLabels"]
    service, env = labels["service"], labels["env"]
    match results:
        case []:
            return Reply(tool="use_skill", arguments={"name": "high-error-rate"})
        case [_]:
            return Reply(tool="recall", arguments={"query": f"{service} restart"})
        case [runbook, _]:
            return query(runbook, service, env)
        case [_, recalled, metrics]:
            if not (found := health(metrics)):
                return Reply(f"I cannot read the metrics of {service} in {env}.")
            seen = f"{service} in {env} fails {found[0]:.0f}% of its requests, with its pool at {found[1]:.0f}%."
            if found[0] <= 5 or found[1] <= 90:
                return Reply(f"{seen} I have changed nothing.")
            past = " I recall that a restart held before." if "A restart held" in recalled else ""
            return Reply(seen + past, "restart", {"service": service, "env": env})
        case [_, _, _, restart] if '"status":"restarted"' in restart:
            note = f"Check that the restart of {service} in {env} held."
            return Reply(tool="follow_up", arguments={"after": follow_up_after, "message": note})
        case [_, _, _, _]:
            return Reply(f"I cannot report a restart of {service} in {env}.")
        case _:
            return Reply(f"I have restarted {service} in {env}.")


def on_follow_up(service: str, env: str, results: list[str]) -> Reply:
    match results:
        case []:
            return Reply(tool="use_skill", arguments={"name": "high-error-rate"})
        case [runbook]:
            return query(runbook, service, env)
        case [_, metrics]:
            if not (found := health(metrics)) or not found[0] <= 5:
                return Reply(f"I cannot confirm that {service} in {env} has recovered.")
            note = f"{service} in {env} leaked its connections. A restart held."
            return Reply(tool="remember", arguments={"text": note})
        case _:
            return Reply(f"The restart of {service} in {env} has held.")


def decide(request: Request, follow_up_after: str) -> Reply:
    messages = request.body["messages"]
    start = max(place for place, message in enumerate(messages) if message["role"] == "user")
    content = messages[start]["content"]
    text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
    results = [message["content"] for message in messages[start:] if message["role"] == "tool"]
    if ALERTS.match(text):
        return on_alerts(text, results, follow_up_after)
    if due := FOLLOW_UP.match(text):
        return on_follow_up(due[1], due[2], results)
    return SUMMARY


def answer(request: Request, reply: Reply) -> Response:
    message: dict[str, object] = {"role": "assistant", "content": reply.text}
    if reply.tool:
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        message["tool_calls"] = [{"id": uuid.uuid4().hex, "type": "function", "function": function}]
    usage = {"prompt_tokens": int(request.headers["content-length"]) // 4, "completion_tokens": 40}
    return 200, {"choices": [{"message": message, "finish_reason": "tool_calls" if reply.tool else "stop"}], "usage": usage}
