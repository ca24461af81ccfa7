"""A service that can be made to leak its connections, and then fails until it is restarted.

    python3 -m on_call.checkout PORT
"""

import signal
import sys
import threading
from collections import Counter

from .web import Request, Response, serve

POOL = 10


class Checkout:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.leaks = False
        self.used = 0
        self.answered: Counter[int] = Counter()

    def respond(self, request: Request) -> Response:
        with self.lock:
            match request.path:
                case "/leak":
                    self.leaks = True
                    return 200, {}
                case "/order":
                    return self.order()
                case _:
                    return 200, self.metrics()

    def order(self) -> Response:
        status = 500 if self.used == POOL else 200
        if self.leaks and status == 200:
            self.used += 1
        self.answered[status] += 1
        return status, {"ordered": status == 200}

    def metrics(self) -> str:
        lines = [f'http_requests_total{{code="{status}"}} {count}' for status, count in self.answered.items()]
        return "\n".join([*lines, f"db_pool_connections_used {self.used}", f"db_pool_connections_max {POOL}", ""])


if __name__ == "__main__":
    serve(Checkout().respond, int(sys.argv[1]))
    signal.pause()
