"""Has 0.1.0 write data with every kind of waiting work, and notes what 0.1.0 itself reads in it."""

import json
import shutil
import time
from pathlib import Path
from typing import Any

from .build import Build
from .command import Project, restate
from .support import HERE, WRITTEN, eventually, run

# What the project's short approval and its frequent schedule wait for, in seconds.
SHORT_WAIT = 20


def alert(project: Project, key: str, text: str) -> Any:
    """Sends an event to the conversation `ops.KEY`. Sent again, it is a repeat."""
    body = {"key": key, "text": text}
    return project.request("/hooks/alerts", body, {"Idempotency-Key": text.replace(" ", "-")})


def chore(project: Project, key: str) -> None:
    project.request("/api/percepts", {"topic": "chores/new", "key": key, "payload": "sweep"})


def leave_work_waiting(project: Project) -> None:
    alert(project, "done", "note first")
    alert(project, "dead", "broken")
    chore(project, "first")
    eventually("the budget to be spent", lambda: any(day["agent"] == "thrifty" for day in project.items("usage")))
    chore(project, "second")
    alert(project, "web", "restart web")
    alert(project, "web", "note queued")
    alert(project, "db", "delegate db")
    alert(project, "look", "please look")
    alert(project, "look", "note behind")
    alert(project, "charge", "please charge")
    eventually("two running tools", lambda: project.lines("looks") and project.lines("charges"))
    eventually("two dead letters", lambda: len(project.items("dead-letters")) == 2)
    eventually("the queued event", lambda: project.events("ops.web", "message_queued"))
    eventually("the schedule", lambda: project.events("ops.once", "turn_ended"))
    alert(project, "drain", "please drain")
    eventually("three approvals", lambda: len(project.items("approvals")) == 3)


def read_everything(project: Project) -> dict[str, Any]:
    """The lists of the API, and the export of each conversation."""
    read: dict[str, Any] = {
        route: project.items(route) for route in ["conversations", "approvals", "dead-letters", "usage"]
    }
    roots = [summary["id"] for summary in read["conversations"] if not summary.get("parent")]
    return read | {"exports": {root: json.loads(project.run("export", root)) for root in roots}}


def write_with_command(command: Path, folder: Path, options: list[str], rig: Path | None = None) -> None:
    shutil.copytree(HERE / "project", folder / "project")
    project = Project(command, folder / "project")
    with project.host(*options, rig=rig):
        leave_work_waiting(project)
        read = read_everything(project)
    assert len(read["approvals"]) == 3, "the short approval has expired already: try again on a quieter machine"
    (folder / "read.json").write_text(json.dumps(read))


def main() -> None:
    released = Build("released")
    library = WRITTEN / "library"
    library.mkdir(parents=True)
    program = released.compile(HERE / "program.rs", ["conatus", "serde_json", "tokio"])
    (library / "read.json").write_text(run(program, "write", library, folder=library))

    write_with_command(released.command, WRITTEN / "sqlite", [])

    rig = WRITTEN / "restate/rig"
    rig.parent.mkdir()
    with restate(rig) as worker:
        write_with_command(released.command, rig.parent, worker, rig)
    # The rig makes its key and its settings again, and logs are no part of the data.
    for file in [*rig.iterdir(), *rig.rglob("LOG")]:
        if file.is_file():
            file.unlink()

    time.sleep(SHORT_WAIT)


if __name__ == "__main__":
    main()
