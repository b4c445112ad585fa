"""Steady on-demand reports, from customers who repeat a failed call with the same key."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from typing import Self

from client import Api, CallFailed
from cluster import Json

CUSTOMERS = 4
PATIENCE_SECONDS = 120


@dataclass
class Order:
    key: str
    request: int
    # Every id that the API gave for the key, and every file that it gave for those.
    reports: set[int] = field(default_factory=set)
    files: set[bytes] = field(default_factory=set)


def requests_like(schedules: list[Json], how_many: int, seed: int) -> list[Json]:
    """With fixed dates, so that a request gives the same bytes whenever it is made."""
    rng = random.Random(seed)
    return [
        {name: value for name, value in schedule["report"].items() if name != "range"}
        | {"from": f"2026-09-{rng.randint(1, 30):02}", "to": "2026-09-30"}
        for schedule in rng.sample(schedules, how_many)
    ]


class Traffic:
    def __init__(self, api: Api, requests: list[Json], per_second: float, seed: int) -> None:
        self.api, self.requests, self.pause = api, requests, CUSTOMERS / per_second
        self.orders: list[Order] = []
        self.failures: list[str] = []
        self.stopped = threading.Event()
        self.pool = ThreadPoolExecutor(CUSTOMERS)
        self.customers = [self.pool.submit(self.keep_on, f"{seed}.{n}") for n in range(CUSTOMERS)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped.set()
        self.pool.shutdown()
        for customer in self.customers:
            customer.result()

    def keep_on(self, customer: str) -> None:
        rng, numbers = random.Random(customer), count()
        while not self.stopped.wait(rng.uniform(0, 2 * self.pause)):
            order = Order(f"{customer}.{next(numbers)}", rng.randrange(len(self.requests)))
            # Some ask twice, as if the first answer had been lost.
            for _ in range(1 + (rng.random() < 0.1)):
                self.place(order)
            self.orders.append(order)

    def place(self, order: Order) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                report = self.api.submit(self.requests[order.request], 1, idempotency_key=order.key)
                order.reports.add(report["id"])
                if report["state"] == "succeeded":
                    order.files.add(self.api.file(report["id"]))
                return
            except CallFailed as failure:
                self.failures.append(str(failure))
                time.sleep(0.5)
        raise TimeoutError(f"never accepted: {json.dumps(self.failures[-1])}")
