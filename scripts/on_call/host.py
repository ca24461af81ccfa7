"""`conatus run` on a copy of the example, with its variables set."""

import os
import subprocess
from pathlib import Path
from typing import Any

from .web import Request, Response, call, free_port, until

API_TOKEN = "the-token-of-the-api"
ALERTS_TOKEN = "the-token-of-the-alerts"
DEPLOY_TOKEN = "the-token-of-the-deployments"


class Host:
    def __init__(self, conatus: str, folder: Path, *, model: str, prometheus: str, deploy: str, team: str) -> None:
        self.project = folder / "on-call"
        self.log = folder / "conatus.log"
        self.url = f"http://127.0.0.1:{free_port()}"
        self.command = [conatus, "run", str(self.project), "--listen", self.url.removeprefix("http://")]
        subprocess.run([conatus, "init", self.project, "--template", "on-call"], check=True, stdout=subprocess.DEVNULL)
        # Nothing is inherited, so no real key or address can play a part.
        self.variables = {
            "PATH": os.environ["PATH"],
            "CONATUS_TOKEN": API_TOKEN,
            "OPENAI_BASE_URL": f"{model}/v1",
            "OPENAI_API_KEY": "the-key-of-the-mock",
            "PROMETHEUS_URL": prometheus,
            "DEPLOY_URL": deploy,
            "DEPLOY_TOKEN": DEPLOY_TOKEN,
            "ALERTS_TOKEN": ALERTS_TOKEN,
            "TEAM_WEBHOOK_URL": team,
        }

    def edit(self, name: str, changes: dict[str, str]) -> Path:
        file = self.project / name
        text = file.read_text()
        for old, new in changes.items():
            assert old in text, f"{name} no longer has {old}"
            text = text.replace(old, new)
        file.write_text(text)
        return file

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, env=self.variables, stdout=log, stderr=log)
        until("the host answers", lambda: self.api("status"))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def api(self, route: str, body: object = None) -> Any:
        return call(f"{self.url}/api/{route}", body, API_TOKEN)


class Team:
    """Receives the notices."""

    def __init__(self) -> None:
        self.notices: dict[str, dict[str, Any]] = {}

    def receive(self, request: Request) -> Response:
        for notice in request.body.get("notices") or [request.body]:
            self.notices[notice["id"]] = notice
        return 200, {}

    def texts(self, kind: str) -> list[str]:
        return [notice["text"] for notice in list(self.notices.values()) if notice["kind"] == kind]


def restart_target(request: Request) -> tuple[str, str]:
    """The service and the environment in a request to the deployments' API."""
    assert request.headers["authorization"] == f"Bearer {DEPLOY_TOKEN}"
    match request.path.split("/"):
        case ["", "environments", env, "services", service, "restart"]:
            return service, env
    raise ValueError(request.path)
