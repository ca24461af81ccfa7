"""The soak's world: many services that leak, with mocks of their Prometheus, Alertmanager and deployments' API."""

import queue
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from http.client import HTTPException
from urllib.parse import unquote

from .host import ALERTS_TOKEN, restart_target
from .web import Request, Response, call

# A service and an environment.
Target = tuple[str, str]
ALERT_NAMES = ["HighErrorRate", "ConnectionPoolFull"]
# Each has 30 incidents an hour on average, which keeps it below the 120 turns at which a conversation is slowed.
TARGETS_PER_INCIDENT_A_MINUTE = 2


class Fleet:
    def __init__(self, incidents_a_minute: int) -> None:
        services = range(incidents_a_minute * TARGETS_PER_INCIDENT_A_MINUTE // 2)
        self.targets = [(f"shop{number}", env) for number in services for env in ["staging", "production"]]
        self.random = random.Random(1)
        self.lock = threading.Lock()
        # When each leak began.
        self.leaks: dict[Target, str] = {}
        self.unsent: queue.Queue[dict[str, object]] = queue.Queue()
        # The status of each notice that the host has acknowledged, by the id that it gave.
        self.acknowledged: dict[str, object] = {}
        self.restarts: Counter[Target] = Counter()
        # Restarts with a key that was seen before, or of a service that had been restarted already.
        self.repeats: Counter[Target] = Counter()
        self.keys: set[str] = set()
        # Is called once a restart has taken effect, and before the caller is told so.
        self.during_restart: Callable[[], None] = lambda: None

    def begin_incident(self) -> None:
        with self.lock:
            # One of those that were hit longest ago, so that the conversations do not all grow in step.
            target = self.targets.pop(self.random.randrange(len(self.targets) // 2))
            self.targets.append(target)
            self.leaks[target] = datetime.now(UTC).isoformat()
            self.notify(target, "firing", self.leaks[target])

    def notify(self, target: Target, status: str, since: str) -> None:
        for name in ALERT_NAMES:
            labels = {"alertname": name, "service": target[0], "env": target[1], "severity": "page"}
            alert = {"status": status, "labels": labels, "startsAt": since}
            self.unsent.put({"status": status, "groupLabels": labels, "commonLabels": labels, "alerts": [alert]})

    def keep_sending(self, url: str) -> None:
        """Sends each notice until it is acknowledged, as Alertmanager does."""
        while True:
            notice = self.unsent.get()
            while True:
                try:
                    self.acknowledged[call(url, notice, ALERTS_TOKEN)["id"]] = notice["status"]
                    break
                except (OSError, HTTPException):
                    time.sleep(0.5)
            self.unsent.task_done()

    def metrics(self, request: Request) -> Response:
        [target] = re.findall(r'service="(.+)",env="(.+)"', unquote(request.path))
        errors, pool = ("40", "100") if target in self.leaks else ("0", "20")
        values = {"service:errors:percent": errors, "service:pool_used:percent": pool}
        result = [{"metric": {"__name__": name}, "value": [time.time(), value]} for name, value in values.items()]
        return 200, {"status": "success", "data": {"resultType": "vector", "result": result}}

    def restart(self, request: Request) -> Response:
        target = restart_target(request)
        key = request.headers["idempotency-key"]
        with self.lock:
            since = self.leaks.pop(target, None)
            self.restarts[target] += 1
            self.repeats[target] += key in self.keys or since is None
            self.keys.add(key)
            if since:
                self.notify(target, "resolved", since)
        self.during_restart()
        return 200, {"status": "restarted"}
