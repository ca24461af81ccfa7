"""The project that all cases run. The first word of a message picks what its prepared replies do."""

import json
from pathlib import Path
from typing import Any

from doors.network import TOKEN

FILE = """
[models.default]
name = "scripted:replies.json"
price = {{ input = 1.0, output = 4.0 }}

[agents.ops]
instructions = "You look after a shop."
tools = ["add", "restart", "program", "page", "mcp::peer::*"]
delegates = ["dba"]
memory = true
follow_ups = true
on = ["events/alert", "github/#", "alerts/*"]

[agents.dba]
description = "Answers questions about the database."

[agents.teller]
on = ["events/tell"]

[agents.stuck]
tools = ["add"]
max_rounds = 1
on = ["events/stuck"]

[agents.triage]
on = [{{ topic = "events/storm", when = 'payload.text != ""', key = 'payload.service', batch = {{ quiet = "100ms", max = "1m" }} }}]

[scripts.sums]
manifest = "add.json"
effect = "pure"

[scripts.actions]
manifest = "restart.json"
effect = "external"

[tools.program]
description = "Give the arguments back."
command = ["cat"]
parameters = {{ text = "string" }}

[tools.page]
description = "Fetch a page."
http = {{ url = "{outside}/pages/{{name}}" }}
parameters = {{ name = "string" }}

[mcp.peer]
command = [{conatus}, "mcp", "peer", "--tool", "add"]
allow = ["add"]
sandbox = false

[webhooks.events]
kind = "token"

[webhooks.alerts]
kind = "alertmanager"

[webhooks.github]
kind = "github"
secret_env = "GITHUB_SECRET"

[people.support]
role = "viewer"
"""
NOTIFY = """
[notify.team]
url = "{outside}/notices"
on = ["answer"]
agents = ["teller"]
"""
SPARE_TOOL = """
[tools.spare_{number}]
description = "Look up record {number} of a service."
http = {{ url = "{outside}/spare/{number}?service={{service}}&limit={{limit}}" }}
parameters = {{ service = "string", limit = "integer" }}
deny_when = 'args.limit > {number}'
"""
PEER = """
[scripts.sums]
manifest = "add.json"
effect = "pure"
"""
RULES = """
function Add(long a, long b): long { return a + b; }
function Restart(string service): string { return "restarted " + service; }
"""
EVALUATION = """
agent = "ops"
message = "!add {number} 7"
expect = ['calls.exists(c, c.tool == "add")', 'answer == "Result: {total}"']
"""


def calling(when: str, tool: str, **arguments: str) -> dict[str, Any]:
    return {"when": when, "replies": [{"call": tool, "arguments": arguments}, {"say": "Result: {{result}}"}]}


SCRIPTS = [
    calling(r"!add ([0-9]+) ([0-9]+)", "add", a="{{match.1}}", b="{{match.2}}"),
    calling(r"!peer ([0-9]+) ([0-9]+)", "mcp__peer__add", a="{{match.1}}", b="{{match.2}}"),
    calling(r"!restart ([a-z0-9]+)", "restart", service="{{match.1}}"),
    calling(r"!program (.*)", "program", text="{{match.1}}"),
    calling(r"!page ([a-z0-9]+)", "page", name="{{match.1}}"),
    calling(r'!remember ([^"]*)', "remember", text="{{match.1}}"),
    calling(r"!recall (.*)", "recall", query="{{match.1}}"),
    calling(r"!later", "follow_up", after="12h", message="Look again."),
    calling(r'!consult ([^"]*)', "ask_dba", request="{{match.1}}"),
    {"when": r'"text": ?"([^"]*)', "replies": [{"say": "Noted: {{match.1}}"}]},
    {"replies": [{"say": "Noted: {{message}}"}]},
]


def write(folder: Path, conatus: Path, outside: str, spares: int, notifies: bool) -> None:
    """It has `spares` further tools, and as many evaluations."""
    for each in folder, folder / "peer":
        each.mkdir(parents=True, exist_ok=True)
        (each / "Project.pts").write_text(RULES)
        for name in "add", "restart":
            exports = [{"name": name, "method": name.title(), "description": f"{name.title()} as asked."}]
            manifest = {"schemaVersion": 1, "projectFile": "Project.pts", "exports": exports}
            (each / f"{name}.json").write_text(json.dumps(manifest))
    (folder / "peer/conatus.toml").write_text(PEER)
    # With no host running, this is how a command knows the token for the server's own.
    (folder / ".env").write_text(f"CONATUS_TOKEN={TOKEN}\n")
    (folder / "replies.json").write_text(json.dumps({"scripts": SCRIPTS}))
    parts = [FILE.format(outside=outside, conatus=json.dumps(str(conatus)))]
    parts += [NOTIFY.format(outside=outside)] if notifies else []
    parts += [SPARE_TOOL.format(outside=outside, number=number) for number in range(spares)]
    (folder / "conatus.toml").write_text("".join(parts))
    (folder / "evals").mkdir(exist_ok=True)
    for number in range(spares):
        (folder / f"evals/sum-{number}.toml").write_text(EVALUATION.format(number=number, total=number + 7))
