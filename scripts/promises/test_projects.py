"""The projects that 0.1.0 shows its users load and run with today's command. None of them needs a step of the changelog."""

import json
import tomllib
import unittest
from pathlib import Path
from typing import Any

from .build import Build
from .command import Project
from .support import RELEASE, blocks, eventually, scratch

SECRETS = {
    "ALERTS_TOKEN": "a-token-for-the-alerts-alone",
    "DEPLOY_TOKEN": "a-token-for-deploying",
    "GITHUB_WEBHOOK_SECRET": "a-secret-for-the-webhook",
    "SLACK_APP_TOKEN": "xapp-for-these-tests",
    "SLACK_BOT_TOKEN": "xoxb-for-these-tests",
}
RESTARTING = {
    "scripts": [{"replies": [{"call": "restart", "arguments": {"service": "web"}}, {"say": "It is {{result}}."}]}]
}
PREPARED = ["--model", "scripted:replies.json"]


def project_in(folder: Path) -> Project:
    return Project(Build("today").command, folder, **SECRETS)


def restarting_project(text: str) -> Project:
    """A project of the manual, with the files that it names, and replies in place of its model."""
    folder = scratch()
    (folder / "conatus.toml").write_text(text)
    (folder / "restart.sh").write_text("echo restarted")
    (folder / "replies.json").write_text(json.dumps(RESTARTING))
    (folder / "rules").mkdir()
    (folder / "rules/Project.pts").write_text(blocks("docs/protoscript.md", "text")[0])
    (folder / "rules/agentkit.json").write_text(blocks("docs/protoscript.md", "json")[0])
    return project_in(folder)


def approve_the_next(project: Project) -> str:
    """Approves through the running host, and gives the conversation."""
    [approval] = eventually("an approval", lambda: project.items("approvals"))
    project.run("approvals", "approve", approval["id"])
    return str(approval["conversation"])


def merged(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(table)
    for key, value in changes.items():
        result[key] = merged(table.get(key, {}), value) if isinstance(value, dict) else value
    return result


def as_toml(table: dict[str, Any], prefix: str = "") -> str:
    """Writes each value on a line, under its dotted key. JSON's strings, numbers and lists are TOML's too."""
    return "".join(
        as_toml(value, f"{prefix}{key}.") if isinstance(value, dict) else f"{prefix}{key} = {json.dumps(value)}\n"
        for key, value in table.items()
    )


class Projects(unittest.TestCase):
    def test_what_init_wrote_goes_as_the_first_page_says(self) -> None:
        project = project_in(scratch(RELEASE / "crates/conatus-cli/template"))
        self.assertIn("It is ", project.run("chat", "-m", "What time is it?"))

        file = project.folder / "conatus.toml"
        file.write_text(file.read_text().replace('"pure"', '"external"'))
        waiting = project.json("chat", "-m", "What time is it?")
        self.assertEqual(waiting["stop_reason"], "awaiting_approval")
        self.assertIn("It is ", project.run("approvals", "approve", waiting["approvals"][0]["id"]))

        scheduled = file.read_text().replace("[agents.helper]", '[agents.helper]\non = ["schedule/hourly"]')
        file.write_text(scheduled + blocks("docs/getting-started.md", "toml")[0])
        project.run("check")
        with project.host():
            conversation = approve_the_next(project)
            self.assertIn("It is ", eventually("the answer", lambda: project.answers(conversation))[0])

    def test_hello(self) -> None:
        project = project_in(scratch(RELEASE / "examples/hello"))
        self.assertEqual(project.run("chat", "-m", "What is 17 plus 25?"), "17 plus 25 is 42.\n")

    def test_the_ops_assistant_outlasts_a_kill_and_drops_a_repeat(self) -> None:
        project = project_in(scratch(RELEASE / "examples/ops-assistant"))
        with project.host():
            eventually("the drill's approval", lambda: project.items("approvals"))
        with project.host():
            conversation = approve_the_next(project)
            eventually("the answer", lambda: project.events(conversation, "turn_ended"))
            self.assertEqual(len(project.lines("restarts.log")), 1)
            alert = json.loads((project.folder / "alert.json").read_text())
            repeats = [project.request("/hooks/alerts", alert)["duplicate"] for _ in range(2)]
            self.assertEqual(repeats, [False, True])

    def test_the_additions_to_the_ops_assistant_load(self) -> None:
        project = project_in(scratch(RELEASE / "examples/ops-assistant"))
        file = project.folder / "conatus.toml"
        for addition in blocks("examples/ops-assistant/README.md", "toml"):
            file.write_text(as_toml(merged(tomllib.loads(file.read_text()), tomllib.loads(addition))))
            project.run("check")

    def test_the_readmes_project_answers_an_alert(self) -> None:
        project = restarting_project(blocks("README.md", "toml")[0])
        project.run("check")
        alert = json.loads((RELEASE / "examples/ops-assistant/alert.json").read_text())
        with project.host(*PREPARED):
            project.request("/hooks/alerts", alert, {"Authorization": f"Bearer {SECRETS['ALERTS_TOKEN']}"})
            conversation = approve_the_next(project)
            self.assertEqual(eventually("the answer", lambda: project.answers(conversation)), ["It is restarted."])

    def test_the_project_of_the_configuration_page_runs_its_tool(self) -> None:
        project = restarting_project("".join(blocks("docs/configuration.md", "toml")))
        # The page does not show its rule, `fee`, so the rule of the page on ProtoScript takes that name.
        manifest = project.folder / "rules/agentkit.json"
        manifest.write_text(manifest.read_text().replace('"shipping"', '"fee"'))
        # Its MCP server cannot be fetched here, and one that is down does not stop a project.
        programs = scratch()
        (programs / "npx").write_text("#!/bin/sh\nexit 1\n")
        (programs / "npx").chmod(0o755)
        project.variables["PATH"] = f"{programs}:{project.variables['PATH']}"
        project.run("check")
        waiting = project.json("chat", "--agent", "ops", "-m", "Restart it.", *PREPARED)
        approved = project.run("approvals", "approve", waiting["approvals"][0]["id"], *PREPARED)
        self.assertEqual(approved, "It is restarted.\n")

    def test_the_rule_of_the_page_on_protoscript(self) -> None:
        arguments = '{"grams": 4200, "overseas": true}'
        price = restarting_project("").run("tools", "call", "--project", "rules/agentkit.json", "shipping", arguments)
        self.assertEqual(price, "23.8\n")
