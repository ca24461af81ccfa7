"""The dashboard: the requests that its pages make, and the pages in Chromium."""

import functools
import json
import os
import shutil
import subprocess
import sys

from doors.cases import Case, Run
from doors.checks import require
from doors.network import TOKEN
from doors.world import ROOT, World

# Each refresh of each page makes these.
FRAME = ["snapshot", "status", "me", "approvals?limit=5", "dead-letters?limit=1"]
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
PLAYWRIGHT = ROOT / "crates/conatus-server/node_modules/playwright-core"


def refresh(*lists: str) -> Run:
    def run(world: World) -> None:
        with world.timed():
            bodies = [world.api.fetch("GET", f"/api/{route}") for route in [*FRAME, *lists]]
        for body in bodies[len(FRAME) :]:
            require(json.loads(body)["items"], body)

    return run


def conversation(world: World) -> None:
    path = f"/api/conversations/{world.long}"
    with world.timed():
        turns = world.api.get(f"{path}/summary")["turns"]
        with world.api.stream(f"{path}/events?delegated=true&turns=true&after=0") as frames:
            seen = 0
            for frame in frames:
                seen += '"update":"turn"' in frame
                if seen == turns:
                    break
    require(seen == world.turns, seen)


@functools.cache
def has_browser() -> bool:
    if CHROMIUM and shutil.which("node") and PLAYWRIGHT.exists():
        return True
    print("The browser is left out. scripts/test-browser installs what it needs.", file=sys.stderr)
    return False


def page(route: str, sought: str) -> Run:
    """From the address, with nothing cached, to a text of the page. The CPU time is the host's."""

    def run(world: World) -> None:
        url = f"http://{world.api.address}/#/{route.format(long=world.long)}"
        text = sought.format(turns=world.turns)
        command = ["node", str(ROOT / "scripts/doors/browser.mjs"), str(PLAYWRIGHT), str(CHROMIUM), url, TOKEN, text]
        before = world.cpu_seconds()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as browser:
            times = [float(line) for line in browser.stdout or []]
            cpu = (world.cpu_seconds() - before) * 1e3
        require(browser.returncode == 0, f"{url} did not show {text!r}")
        world.samples += [(time, cpu / len(times)) for time in times]

    return run


CASES = [
    Case("dashboard", "The overview", "waiting", refresh("conversations?limit=5", "spending?limit=1000")),
    Case("dashboard", "Conversations", "waiting", refresh("agents", "conversations?limit=25&specialists=false")),
    Case("dashboard", "Notes", "store", refresh("notes?limit=25")),
    Case("dashboard", "Opening a long conversation", "input", conversation),
    Case(
        "browser",
        "Conversations",
        "nothing",
        page("conversations", "conversations, newest first"),
        is_possible=has_browser,
    ),
    Case("browser", "Approvals", "waiting", page("approvals", "requests, oldest first"), is_possible=has_browser),
    Case(
        "browser",
        "A long conversation",
        "input",
        page("conversations/{long}", "{turns} turns"),
        is_possible=has_browser,
    ),
]
