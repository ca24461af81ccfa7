"""The HTTP API, and the route that is compatible with OpenAI's."""

import json

from doors.cases import Case, Run
from doors.checks import require, until
from doors.inputs import NEEDLE, mark
from doors.network import AT_ONCE
from doors.world import World


def turn(world: World) -> None:
    message = world.message()
    with world.timed():
        result = world.turn(message)
    require(result["answer"] == f"Noted: {message}", result)


def many_turns(world: World) -> None:
    messages = [world.message() for _ in range(AT_ONCE)]
    requests: list[tuple[str, object]] = [
        (f"/api/conversations/{mark()}/turns", {"agent": "ops", "message": message}) for message in messages
    ]
    with world.timed():
        results = world.api.post_all(requests)
    require([result["answer"] for result in results] == [f"Noted: {message}" for message in messages], results)


def streamed(world: World) -> None:
    message = world.message()
    name = world.api.post("/api/conversations", {"agent": "ops"})["id"]
    said = ""
    with world.timed(), world.api.stream(f"/api/conversations/{name}/events") as frames:
        world.api.post(f"/api/conversations/{name}/messages", {"message": message})
        for frame in map(json.loads, frames):
            if frame["update"] == "text":
                said += frame["text"]
            elif frame.get("kind") == "turn_ended":
                break
    # A reader that falls behind loses pieces, but never the end of the turn.
    require(said and frame["stop_reason"] == "final_answer", frame)


def later_turn(world: World) -> None:
    name = mark()
    world.api.post("/api/import", world.long_export | {"id": name})
    message = world.text.usual()
    with world.timed():
        result = world.turn(message, name)
    require(result["answer"] == f"Noted: {message}", result)


def echoing(word: str) -> Run:
    """A long result is shortened, and keeps its beginning."""

    def run(world: World) -> None:
        message = world.message()
        world.outside.page = message.encode()
        with world.timed():
            result = world.turn("!page news" if word == "page" else f"!{word} {message}")
        require(result["answer"].startswith("Result: ") and message[:100] in result["answer"], result)

    return run


def mcp_tool(world: World) -> None:
    number = world.text.random.randrange(1000)
    with world.timed():
        result = world.turn(f"!peer {number} 7")
    require(result["answer"].startswith("Result: ") and str(number + 7) in result["answer"], result)


def approval(world: World) -> None:
    name = mark()
    with world.timed():
        asked = world.turn(f"!restart {name}", name)["approvals"][0]
        world.api.post(f"/api/approvals/{asked['id']}", {"decision": "approve"})
        until(lambda: world.api.get(f"/api/conversations/{name}/summary")["state"] == "idle")
    story = world.api.fetch("GET", f"/api/conversations/{name}/turns/1").decode()
    require(f"Result: restarted {name}" in story, story)


def remember(world: World) -> None:
    word = mark()
    with world.timed():
        world.turn(f"!remember {word} {world.text.words(20)}")
    found = world.api.get(f"/api/notes?q={word}")
    require(found["total"] == 1, found)


def recall(world: World) -> None:
    question = f"!recall When did the {NEEDLE} land, and {world.text.words(2)}?"
    name = mark()
    with world.timed():
        result = world.turn(question, name)
    require("has landed" in result["answer"], result)
    # Or the next question would find this one.
    world.api.fetch("DELETE", f"/api/conversations/{name}")


def reading(path: str, sought: str) -> Run:
    def run(world: World) -> None:
        with world.timed():
            body = world.api.fetch("GET", path.format(long=world.long))
        require(sought.format(long=world.long).encode() in body, body)

    return run


def erase(world: World) -> None:
    name = world.turn(f"!consult {world.text.usual()}")["conversation"]
    before = world.api.get("/api/conversations?limit=1")["total"]
    with world.timed():
        world.api.fetch("DELETE", f"/api/conversations/{name}")
    after = world.api.get("/api/conversations?limit=1")["total"]
    require(after == before - 2, (before, after))


def completion(world: World) -> None:
    message = world.text.usual()
    roles = ["user", "assistant"] * world.turns
    messages = [{"role": role, "content": world.text.usual()} for role in roles]
    body = {"model": "ops", "messages": [*messages, {"role": "user", "content": message}]}
    with world.timed():
        result = world.api.post("/v1/chat/completions", body)
    require(result["choices"][0]["message"]["content"] == f"Noted: {message}", result)


def streamed_completion(world: World) -> None:
    message = world.message()
    body = {"model": "ops", "stream": True, "messages": [{"role": "user", "content": message}]}
    with world.timed(), world.api.stream("/v1/chat/completions", body) as frames:
        *chunks, end = frames
    said = "".join(json.loads(chunk)["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    require(end == "[DONE]" and said == f"Noted: {message}", said)


CASES = [
    Case("http", "A turn", "input", turn),
    Case("http", "64 turns at once", "input", many_turns),
    Case("http", "A streamed turn", "input", streamed),
    Case("http", "A turn of a long conversation", "input", later_turn),
    Case("http", "A turn with a program", "input", echoing("program")),
    Case("http", "A turn with an HTTP tool", "input", echoing("page")),
    Case("http", "A turn with a specialist", "input", echoing("consult")),
    Case("http", "A turn with an MCP server's tool", "nothing", mcp_tool),
    Case("http", "A turn with an approval", "nothing", approval),
    Case("http", "A turn that remembers", "nothing", remember),
    Case("http", "A turn that recalls", "nothing", recall),
    Case("http", "A page of conversations", "nothing", reading("/api/conversations", '"title"')),
    Case("http", "A search", "nothing", reading(f"/api/conversations?q={NEEDLE}", '"total":1}}')),
    Case("http", "The status", "waiting", reading("/api/status", '"kind":"dead_letters"')),
    Case("http", "Metrics", "waiting", reading("/metrics", 'agent="ops"')),
    Case("http", "An export", "input", reading("/api/conversations/{long}", '"id":"{long}"')),
    Case("http", "Erasing", "waiting", erase),
    Case("openai", "A completion with a history", "input", completion),
    Case("openai", "A streamed completion", "input", streamed_completion),
]
