"""Data that 0.1.0 wrote opens whole today, and its waiting work goes on.

The Rust tests in `crates/conatus-cli/tests/it/formats.rs` add kills during the upgrade, and the account of old events.
"""

import json
import unittest
from datetime import UTC, datetime
from typing import Any

from .build import Build
from .command import Project, restate
from .support import HERE, WRITTEN, eventually, run, scratch
from .write import alert, chore


def assert_holds(today: Any, old: Any, path: str) -> None:
    """Today's JSON has all that the old has. It may have more fields, and a list of events may have grown."""
    if isinstance(old, dict):
        for key in old.keys() - ({"version"} if "events" in old else set()):
            assert key in today, f"{path}.{key} is gone"
            assert_holds(today[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        has_grown = path.endswith(".events") and len(today) > len(old)
        assert len(today) == len(old) or has_grown, f"{path} has {len(today)} items, and had {len(old)}"
        for index, item in enumerate(old):
            assert_holds(today[index], item, f"{path}[{index}]")
    else:
        assert today == old, f"{path} is {today!r}, and was {old!r}"


def restored(store: str) -> tuple[Project, Any]:
    """A copy of a project with its data, and what 0.1.0 read in that just before it was killed."""
    folder = scratch(WRITTEN / store)
    # Its tools no longer hang, and what made the dead letter is mended.
    (folder / "project/go").touch()
    replies = folder / "project/replies.json"
    replies.write_text(replies.read_text().replace("broken", "never sent"))
    return Project(Build("today").command, folder / "project"), json.loads((folder / "read.json").read_text())


class Data(unittest.TestCase):
    def says(self, project: Project, conversation: str, answers: list[str]) -> None:
        eventually(f"{answers} in {conversation}", lambda: len(project.answers(conversation)) >= len(answers))
        self.assertEqual(project.answers(conversation), answers)

    def check_that_it_is_whole(self, project: Project, read: Any) -> None:
        for name, export in read["exports"].items():
            assert_holds(json.loads(project.run("export", name)), export, name)
        listed = {summary["id"] for summary in project.items("conversations")}
        self.assertLessEqual({summary["id"] for summary in read["conversations"]}, listed)
        assert_holds(project.items("dead-letters"), read["dead-letters"], "dead letters")
        for approval in read["approvals"]:
            if approval["tool"] == "restart":
                assert_holds(project.request(f"/api/approvals/{approval['id']}"), approval, "approval")

    def check_that_turns_go_on(self, project: Project, read: Any) -> None:
        self.says(project, "ops.look", ["I have looked.", "Noted behind."])
        self.assertEqual(len(project.lines("looks")), 2)

        self.says(project, "ops.drain", ["Not drained."])
        self.assertEqual([event["verdict"] for event in project.events("ops.drain", "approval_decided")], ["expired"])
        self.assertEqual(project.lines("drains"), [])

        [unknown] = eventually(
            "the interrupted charge", lambda: [one for one in project.items("approvals") if one["tool"] == "charge"]
        )
        self.assertEqual((unknown["outcome_unknown"], len(project.lines("charges"))), (True, 1))
        for approval in [unknown, *read["approvals"]]:
            if approval["tool"] != "drain":
                project.run("approvals", "approve", approval["id"])
        self.says(project, "ops.charge", ["I have charged."])
        self.says(project, "ops.web", ["It is restarted.", "Noted queued."])
        self.says(project, "ops.db", ["The DBA says: It is restarted."])
        self.assertCountEqual(project.lines("restarts"), ['{"service":"web"}', '{"service":"db"}'])

        [letter] = [letter for letter in read["dead-letters"] if "broken" in json.dumps(letter["percept"])]
        project.run("dead-letters", "retry", letter["id"])
        self.says(project, "ops.dead", ["Heard."])

    def check_the_repeat(self, project: Project) -> None:
        self.assertTrue(alert(project, "done", "note first")["duplicate"])
        self.assertFalse(alert(project, "done", "note second")["duplicate"])
        self.says(project, "ops.done", ["Noted first.", "Noted second."])

    def check_the_schedules(self, project: Project, read: Any, started: datetime) -> None:
        def late_runs() -> list[str]:
            ids = {summary["id"] for summary in project.items("conversations")} - read["exports"].keys()
            triggers = [event.get("trigger", {}) for id in ids for event in project.events(id, "turn_started")]
            due = [trigger["metadata"]["due"] for trigger in triggers if trigger.get("topic") == "schedule/often"]
            return [time for time in due if datetime.fromisoformat(time) < started]

        eventually("the run that fell due while no host ran", late_runs)
        self.assertEqual(project.answers("ops.once"), ["Heard."])

    def check_the_budget(self, project: Project, read: Any) -> None:
        [old] = [day for day in read["usage"] if day["agent"] == "thrifty"]
        [today] = [day for day in project.items("usage") if day["agent"] == "thrifty"]
        assert_holds(today, old, "usage")
        # Only data of the same day can show that the budget is still spent.
        if old["day"] == datetime.now(UTC).date().isoformat():
            chore(project, "third")
            eventually("a dead letter", lambda: "third" in json.dumps(project.items("dead-letters")))
            self.assertEqual(project.events("thrifty.third", "turn_ended")[0]["stop_reason"], "budget")

    def check(self, project: Project, read: Any, started: datetime) -> None:
        self.check_that_it_is_whole(project, read)
        self.check_that_turns_go_on(project, read)
        self.check_the_repeat(project)
        self.check_the_schedules(project, read, started)
        self.check_the_budget(project, read)

    def test_sqlite(self) -> None:
        project, read = restored("sqlite")
        started = datetime.now(UTC)
        with project.host():
            self.check(project, read, started)

    def test_restate(self) -> None:
        project, read = restored("restate")
        rig = project.folder.parent / "rig"
        # The new worker takes the old one's address, and is not registered again.
        with restate(rig) as worker:
            started = datetime.now(UTC)
            with project.host(*worker):
                self.check(project, read, started)

    def test_exports(self) -> None:
        exports = json.loads((WRITTEN / "sqlite/read.json").read_text())["exports"]
        project = Project(Build("today").command, scratch(HERE / "project"))
        for name in ["ops.done", "ops.dead", "ops.web", "ops.db", "thrifty.second"]:
            (project.folder / "export.json").write_text(json.dumps(exports[name]))
            project.run("replay", "export.json")
            project.run("import", "export.json")
            assert_holds(json.loads(project.run("export", name)), exports[name], name)
        with project.host():
            for approval in project.items("approvals"):
                project.run("approvals", "approve", approval["id"])
            self.says(project, "ops.web", ["It is restarted.", "Noted queued."])
            self.says(project, "ops.db", ["The DBA says: It is restarted."])

    def test_json_lines_and_sqlite_in_a_rust_program(self) -> None:
        folder = scratch(WRITTEN / "library")
        program = Build("today").compile(HERE / "program.rs", ["conatus", "serde_json", "tokio"])
        exports = json.loads(run(program, "resume", folder, folder=folder))
        assert_holds(exports, json.loads((folder / "read.json").read_text()), "exports")
