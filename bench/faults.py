"""A deployment with two API processes, a scheduler and some workers, and what can befall it."""

import os
import random
import time
from contextlib import ExitStack, closing

import servers
from client import Balancer
from cluster import Cluster, Process, until
from proxy import Proxy, stores_a_report

NODES = [5672, 5673, 5674]
SCHEDULED = "report.scheduled"
PARTITION_SECONDS = 10


class Stage:
    """Workers reach the broker and the storage through proxies; the others go straight there."""

    def __init__(self, cluster: Cluster, stack: ExitStack, workers: int, seed: int, short: bool):
        self.cluster, self.rng, self.is_short = cluster, random.Random(seed), short
        broker, storage = cluster.settings["broker"], cluster.settings["storage"]
        self.to_nodes = [stack.enter_context(Proxy(port)) for port in NODES]
        endpoint = servers.options_of(storage)["endpoint"]
        self.gate = stack.enter_context(Proxy(servers.port_of(endpoint)))
        gated = {"endpoint": servers.with_ports(endpoint, self.gate.port)}
        self.proxied = {
            "broker": servers.with_ports(broker, *(proxy.port for proxy in self.to_nodes)),
            "storage": servers.with_options(storage, {**gated}),
        }
        self.apis = [self.api(f"api{n}") for n in (1, 2)]
        self.scheduler = cluster.serve("scheduler", host="scheduler")
        self.workers = [self.worker(f"worker{n + 1}") for n in range(workers)]
        balancer = Balancer([api.port for api in self.apis], cluster.admin_key())
        self.balancer = stack.enter_context(closing(balancer))
        self.log_start = len(servers.postgres_log())
        self.earlier_conflicts = 0

    def api(self, host: str) -> Process:
        return self.cluster.serve("api", "--linger", "2s", host=host)

    def worker(self, host: str) -> Process:
        return self.cluster.serve("worker", host=host, **self.proxied)

    def fire(self, due: str) -> Process:
        """It builds reports too, so it gets one core and leaves most of them to the workers."""
        one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        command = self.cluster.command("burst", ["schedules", "run", "--at", due])
        return self.cluster.launch(
            one_core + command, "burst", {"storage": self.proxied["storage"]}
        )

    def catch_in_flight(self, due: str) -> Process:
        """A burst is over in a moment, so its files are kept from the storage until the fault."""
        self.gate.hold(stores_a_report)
        burst = self.fire(due)
        until("a worker to hold part of the burst", lambda: self.gate.held and self.busy_workers())
        time.sleep(self.rng.uniform(0.3, 1))
        return burst

    def busy_workers(self) -> list[Process]:
        return [holder for holder in self.cluster.holders(SCHEDULED) if holder in self.workers]

    def await_work_so_far(self) -> None:
        [(newest,)] = self.cluster.query("SELECT max(id) FROM jobs")
        left = """SELECT 1 FROM batches b
            WHERE EXISTS (SELECT 1 FROM jobs WHERE batch_id = b.id AND id <= %s) LIMIT 1"""
        until("the work to finish", lambda: not self.cluster.query(left, newest), 300, 0.25)

    def await_consumers(self) -> None:
        """One worker would be enough to finish the work, and would hide that others sit idle."""
        expected = f"shukei.jobs.report.on_demand.shukei\t{len(self.workers)}\n"
        listing = ["list_queues", "name", "consumers"]
        until("every worker to rejoin", lambda: expected in servers.rabbitmqctl(*listing))

    def conflicts(self) -> int:
        """No counter tells of serialization failures, and a crash resets that of deadlocks."""
        log = servers.postgres_log()[self.log_start :]
        logged = log.count("deadlock detected") + log.count("could not serialize")
        counted, _ = servers.deadlocks_and_rollbacks(self.cluster.settings["database"])
        return self.earlier_conflicts + max(logged, counted)

    def kill_workers(self) -> None:
        victims = self.busy_workers()[:2]
        for victim in victims:
            victim.crash()
        self.gate.release()
        for victim in victims:
            # On a new host the lease must run out, which the short form sees only in the pause.
            moves = victim is victims[0] and not self.is_short
            self.workers[self.workers.index(victim)] = self.worker(victim.host + "b" * moves)

    def pause_worker(self) -> None:
        victim = self.rng.choice(self.busy_workers())
        victim.pause()
        self.gate.release()
        self.await_work_so_far()
        victim.resume()

    def kill_broker_node(self) -> None:
        node = f"rabbitmq{self.rng.randint(1, len(NODES))}"
        servers.control("kill", node)
        self.gate.release()
        # The other two must carry new work by themselves.
        time.sleep(3)
        self.await_work_so_far()
        servers.control("start", node)

    def partition_broker(self) -> None:
        for proxy in self.to_nodes:
            proxy.black_hole()
        self.gate.release()
        time.sleep(PARTITION_SECONDS)
        for proxy in self.to_nodes:
            proxy.heal()
        self.await_consumers()

    def wipe_broker(self) -> None:
        servers.control("wipe", "rabbitmq-cluster")
        self.gate.release()
        servers.control("start", "rabbitmq" if self.is_short else "rabbitmq-cluster")
        self.await_consumers()

    def restart_postgres(self) -> None:
        self.earlier_conflicts, self.log_start = self.conflicts(), 0
        servers.control("kill", "postgres")
        self.gate.release()
        servers.control("start", "postgres")

    def replace_every_process(self) -> None:
        """Each is gone before its successor starts, and a busy worker goes first."""
        busy = self.busy_workers()
        for old in sorted(self.workers, key=lambda worker: worker not in busy):
            old.terminate()
            self.gate.release()
            old.await_exit()
            self.workers[self.workers.index(old)] = self.worker(f"new-{old.host}")
        self.scheduler.stop()
        self.scheduler = self.cluster.serve("scheduler", host="new-scheduler")
        for place, old in enumerate(self.apis):
            old.stop()
            self.balancer.ports.remove(old.port)
            self.apis[place] = self.api(f"new-{old.host}")
            self.balancer.add(self.apis[place].port)


FAULTS = [
    Stage.kill_workers,
    Stage.pause_worker,
    Stage.kill_broker_node,
    Stage.partition_broker,
    Stage.wipe_broker,
    Stage.restart_postgres,
    Stage.replace_every_process,
]
