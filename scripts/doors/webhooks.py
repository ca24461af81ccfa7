"""Webhooks, each from its request to its stored answer or its notice."""

import hmac
import json
import queue

from doors.cases import Case
from doors.checks import Wrong, require, until
from doors.inputs import mark
from doors.network import encode
from doors.world import GITHUB_SECRET, World


def state(world: World, event: str) -> str:
    return str(world.api.get(f"/api/percepts/{event}")["items"][0]["state"])


def deliver(world: World, hook: str, body: bytes, sought: str, **headers: str) -> None:
    with world.timed():
        event = json.loads(world.api.fetch("POST", f"/hooks/{hook}", body, **headers))["id"]
        until(lambda: state(world, event) != "waiting", pause=0.0005)
    entry = world.api.get(f"/api/percepts/{event}")["items"][0]
    require(entry["state"] == "answered", entry)
    story = world.api.fetch("GET", f"/api/conversations/{entry['conversation']}/turns/1").decode()
    require(sought in story.partition("Noted: ")[2], story)


def github(world: World) -> None:
    title = mark()
    issue = {"number": 1, "title": title, "body": world.message(), "updated_at": "2030-01-01T00:00:00Z"}
    body = encode({"action": "opened", "issue": issue, "repository": {"full_name": f"example/{title}"}})
    signature = "sha256=" + hmac.new(GITHUB_SECRET.encode(), body, "sha256").hexdigest()
    deliver(
        world, "github", body, title, x_github_event="issues", x_github_delivery=title, x_hub_signature_256=signature
    )


def alertmanager(world: World) -> None:
    service = mark()
    labels = {"alertname": "PodDown", "service": service}
    alerts = [
        {
            "status": "firing",
            "labels": labels | {"pod": f"pod-{number}"},
            "annotations": {"summary": world.text.usual()},
            "startsAt": "2030-01-01T00:00:00Z",
        }
        for number in range(world.several)
    ]
    notice = {"version": "4", "groupKey": service, "status": "firing", "commonLabels": labels, "alerts": alerts}
    deliver(world, "alerts", encode(notice), service)


def batch(world: World) -> None:
    service = mark()
    requests: list[tuple[str, object]] = [
        ("/hooks/events", {"type": "storm", "service": service, "text": world.text.usual()})
        for _ in range(5 * world.size)
    ]

    def closed() -> int:
        account = world.api.get("/api/status")["agents"].get("triage", {})
        return int(account.get("answered", 0) + account.get("merged", 0))

    before = closed()
    with world.timed():
        events = [receipt["id"] for receipt in world.api.post_all(requests)]
        until(lambda: closed() == before + len(events), pause=0.01)
    require(any(state(world, event) == "merged" for event in events), "no event was merged")


def notice(world: World) -> None:
    message = world.message()
    with world.timed():
        world.api.post("/hooks/events", {"type": "tell", "text": message})
        try:
            told = world.outside.notices.get(timeout=120)
        except queue.Empty as error:
            raise Wrong("no notice came") from error
    require(told["kind"] == "answer" and message[:100] in told["text"], told)


CASES = [
    Case("webhook", "A signed GitHub issue", "input", github),
    Case("webhook", "A group of alerts", "input", alertmanager),
    Case("webhook", "A batch, with its quiet 100 ms", "input", batch),
    Case("webhook", "An event, to its notice", "input", notice),
]
