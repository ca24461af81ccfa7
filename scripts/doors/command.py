"""The command. Each time includes starting its process."""

import json
import tempfile
from dataclasses import replace

from doors.cases import Case, Growth, Run
from doors.checks import require, until
from doors.inputs import NEEDLE, mark
from doors.world import World


def start(world: World) -> None:
    """From launch to the answer of a new turn."""
    message = world.text.usual()
    try:
        with world.timed():
            world.start()
            result = world.turn(message)
    finally:
        world.stop()
    require(result["answer"] == f"Noted: {message}", result)


def chat(world: World) -> None:
    message = world.message()
    with world.timed():
        result = world.conatus("chat", "--agent", "ops", "-m", message, "--json")
    require(result["answer"] == f"Noted: {message}", result)


def ask(world: World) -> None:
    message = world.message()
    with world.timed():
        reply = world.conatus("ask", "--model", "scripted:replies.json", message)
    require(reply.strip() == f"Noted: {message}", reply)


def status(world: World) -> None:
    with world.timed():
        # The store has dead letters.
        found = world.conatus("status", "--json", status=1)
    require(found["agents"]["stuck"]["dead_letters"] >= world.several, found)


def event(world: World) -> None:
    with world.timed():
        found = world.conatus("status", world.event, "--json")
    require(found["items"][0]["state"] == "answered", found)


def usage(world: World) -> None:
    with world.timed():
        found = world.conatus("usage", "--since", "2001-01-01", "--json")
    require(sum(item["requests"] for item in found["items"]) >= world.history, found)


def log(*options: str, share: float) -> Run:
    """At least this share of the history must be found."""

    def run(world: World) -> None:
        with world.timed():
            found = world.conatus("log", *options, "--json")
        require(found["items"] and found["total"] >= share * world.history, found)

    return run


def log_one(world: World) -> None:
    with world.timed():
        story = world.conatus("log", world.long)
    require(story.count("ends with final_answer") == world.turns, story)


def listing(command: str) -> Run:
    def run(world: World) -> None:
        with world.timed():
            found = world.conatus(command, "--json")
        require(len(found["items"]) >= min(world.several, 50), found)

    return run


def approve(world: World) -> None:
    service = mark()
    result = world.conatus("chat", "--agent", "ops", "-m", f"!restart {service}", "--json")
    with world.timed():
        world.conatus("approvals", "approve", result["approvals"][0]["id"])
    until(lambda: f"Result: restarted {service}" in world.conatus("log", result["conversation"]))


def add_note(world: World) -> None:
    word = mark()
    with world.timed():
        world.conatus("notes", "add", "--agent", "ops", f"{word} {world.text.words(20)}")
    found = world.conatus("notes", "--search", word, "--json")
    require(found["total"] == 1, found)


def export(world: World) -> None:
    with world.timed():
        output = world.conatus("export", world.long)
    require(json.loads(output)["events"] == world.long_export["events"], output)


def save_copy(world: World, original: dict[str, object]) -> str:
    """Writes a conversation to copy.json under a new id, and gives that."""
    name = mark()
    (world.folder / "copy.json").write_text(json.dumps(original | {"id": name}))
    return name


def import_long(world: World) -> None:
    name = save_copy(world, world.long_export)
    with world.timed():
        world.conatus("import", "copy.json")
    found = world.conatus("log", name, "--json")
    require(found["conversation"]["turns"] == world.turns, found)


def replay(world: World) -> None:
    with world.timed():
        # A divergence would be status 1.
        world.conatus("replay", world.long)


def reset(world: World) -> None:
    name = save_copy(world, world.short_export)
    world.conatus("import", "copy.json")
    with world.timed():
        world.conatus("reset", name)
    story = world.conatus("log", name)
    require("reset: " in story, story)


def erase(world: World) -> None:
    name = save_copy(world, world.short_export)
    world.conatus("import", "copy.json")
    with world.timed():
        world.conatus("erase", name)
    world.conatus("log", name, status=1)


def check(world: World) -> None:
    with world.timed():
        # A mistake would be status 2.
        world.conatus("check")


def reload(world: World) -> None:
    name = mark()
    file = world.folder / "conatus.toml"
    file.write_text(file.read_text().replace('description = "Look up', f'description = "Look up {name}', 1))
    with world.timed():
        world.conatus("reload")
    tools = world.api.fetch("GET", "/api/tools").decode()
    require(name in tools, tools)


def call_tool(world: World) -> None:
    message = world.message()
    with world.timed():
        output = world.conatus("tools", "call", "program", json.dumps({"text": message}))
    require(message in output, output)


def token(world: World) -> None:
    with world.timed():
        made = world.conatus("token", "support", "--json")
    require(made["name"] == "support" and made["token"], made)


def evaluate(world: World) -> None:
    with world.timed():
        report = world.conatus("eval", "--json")
    require([item["status"] for item in report["items"]] == ["passed"] * world.several, report)


def backtest(world: World) -> None:
    """The draft refuses each restart that the history has."""
    text = (world.folder / "conatus.toml").read_text()
    (world.folder / "draft.toml").write_text(text.replace('"restart", ', ""))
    with world.timed():
        found = world.conatus("backtest", "draft.toml", "--json")
    changed = {item["tool"] for item in found["items"]}
    require(found["coverage"]["events"] >= world.history and changed == {"restart"}, (found["coverage"], changed))


def copying(*words: str) -> Run:
    def run(world: World) -> None:
        with tempfile.TemporaryDirectory() as folder:
            with world.timed():
                world.conatus(*words, f"{folder}/copy")
            found = world.conatus("log", "--data", f"{folder}/copy", "--json")
        require(found["total"] >= world.history, found)

    return run


def beside_host(name: str, grows_with: Growth, run: Run) -> Case:
    return Case("command", name, grows_with, run)


def alone(case: Case) -> Case:
    """On PostgreSQL, turns run only in workers."""
    return replace(case, door="alone", stores=("sqlite",) if case.run in (chat, approve) else case.stores)


BESIDE_HOST = [
    beside_host("`chat -m`", "input", chat),
    beside_host("`ask`", "input", ask),
    beside_host("`status`", "waiting", status),
    beside_host("`status ID`", "nothing", event),
    beside_host("`usage`", "nothing", usage),
    beside_host("`log`", "nothing", log(share=1)),
    beside_host("`log --since`", "store", log("--since", "2001-01-01", share=1)),
    beside_host("`log --search`, a rare word", "nothing", log("--search", NEEDLE, share=0)),
    beside_host("`log --search`, a common word", "store", log("--search", "checkout", share=0.5)),
    beside_host("`log ID`", "input", log_one),
    beside_host("`approvals`", "waiting", listing("approvals")),
    beside_host("`approvals approve`", "nothing", approve),
    beside_host("`dead-letters`", "waiting", listing("dead-letters")),
    beside_host("`follow-ups`", "waiting", listing("follow-ups")),
    beside_host("`notes`", "store", listing("notes")),
    beside_host("`notes add`", "nothing", add_note),
    beside_host("`export`", "input", export),
    beside_host("`import`", "input", import_long),
    beside_host("`replay`", "input", replay),
    beside_host("`reset`", "nothing", reset),
    beside_host("`erase`", "waiting", erase),
    beside_host("`check`", "input", check),
    beside_host("`reload`", "input", reload),
    beside_host("`tools call`", "input", call_tool),
    beside_host("`token`", "nothing", token),
    beside_host("`eval`", "input", evaluate),
    beside_host("`backtest`", "store", backtest),
    Case("command", "`backup`", "store", copying("backup"), stores=("sqlite",)),
]
ONLY_ALONE = [
    Case("alone", "`run`, to its first answer", "input", start),
    Case("alone", "`migrate`", "store", copying("migrate", "--from", ".conatus", "--to"), stores=("sqlite",)),
]
# The other commands do the same with or without a host, or nearly so.
CASES = [
    *BESIDE_HOST,
    *ONLY_ALONE,
    *(alone(case) for case in BESIDE_HOST if case.run in (chat, status, approve, erase)),
]
EVERY_COMMAND = [*BESIDE_HOST, *ONLY_ALONE, *(alone(case) for case in BESIDE_HOST if case.run is not reload)]
