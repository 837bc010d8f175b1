"""An outside package's back end. One job fills the plain partition for an hour, and one waits for it."""

import getpass
import time

import polars as pl

from jobcast.backends import Backend
from jobcast.core.cluster import QUEUE_SCHEMA, Cluster, Hardware, Node, Partition, Settings
from jobcast.core.requests import ParsedRequest, Request


class Toy:
    name = "Toy"

    def __init__(self, options):
        pass

    def is_installed(self):
        return True

    def settings(self):
        return Settings("toybox", has_accounting=False, scheduler=self.name)

    def snapshot(self, settings, policies):
        now = time.time()
        job = {"user": getpass.getuser(), "queue": "plain", "partitions": "plain", "submit": now - 60, "held": False}
        job |= {"cpus": 4, "nodes": 1, "limit_s": 3600}
        running = job | {"job": "a.toy", "state": "running", "start": now - 30, "hosts": ["plain"]}
        pending = job | {"job": "b.toy", "state": "pending", "blocker": "queued", "explanation": "the box is full"}
        gpus = {"plain": (), "spot": (), "gpu": (("", 2),)}
        nodes = tuple(Node(name, Hardware(4, 8000, gpus[name]), frozenset([name])) for name in gpus)
        partitions = {name: Partition(name, preempts=name == "spot", longest_s=7200) for name in gpus}
        partitions["plain"] = Partition("plain", longest_s=3600)
        return Cluster(now, settings, nodes, partitions, pl.DataFrame([running, pending], schema=QUEUE_SCHEMA))

    def parse_ids(self, texts):
        return [f"{text.removesuffix('.toy')}.toy" for text in texts]

    def parse_request(self, script, options):
        """A script holds only the name of a partition."""
        named = options.get("partition") or (script.read_text() if script else "")
        sizes = {"cpus": 4, "gpus": int(options.get("gpus", 0)), "limit_s": int(options.get("time", 3600))}
        return ParsedRequest(Request(**sizes, partitions=tuple(filter(None, named.split(",")))))


BACKEND = Backend(schedulers={"toy": Toy})
