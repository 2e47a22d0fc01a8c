#!/usr/bin/env python3
"""Write a generated cluster of a shape that generate.py does not have.

usage: shapes.py NAME SEED DIR    writes DIR/snapshot.json and DIR/policy.json
       shapes.py --list

A shape that is built around a known solution also writes DIR/witness.json, in kafka-reassign-partitions format.
The same name and seed always give the same files. The distributions are assumptions, not measurements.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

HOUR = 3600
GIB = 1 << 30
FASTEST_WRITE = 12e6  # a copy under the default throttle can still outrun this
SMALL_TOPICS = (1, 1, 2, 3, 3, 6)
USUAL_TOPICS = (1, 1, 3, 3, 6, 6, 12, 12, 24, 48)

Json = dict[str, Any]


@dataclass
class Broker:
    id: int
    rack: str
    disk: float = 1.0  # relative until `Cluster.provision` makes them absolute
    network: float = 1.0


@dataclass
class Partition:
    topic: str
    index: int
    replicas: list[int]
    size: int
    written: int
    read: int

    @property
    def sent(self) -> int:
        """What its leader sends to consumers and followers."""
        return self.read + self.written * (len(self.replicas) - 1)


@dataclass
class Cluster:
    brokers: list[Broker]
    partitions: list[Partition]
    spec: Json = field(default_factory=dict)
    witness: list[Json] = field(default_factory=list)

    def provision(self, disk_use: float = 0.35, network_use: float = 0.25) -> "Cluster":
        """Scale capacities so that the brokers that stay are this full on average."""
        drained = self.spec.get("brokers", {}).get("drain", [])
        staying = [b for b in self.brokers if b.id not in drained]
        stored = sum(p.size * len(p.replicas) for p in self.partitions)
        traffic = max(sum(p.sent for p in self.partitions), sum(p.written * len(p.replicas) for p in self.partitions))
        disk = stored / disk_use / sum(b.disk for b in staying)
        network = traffic / network_use / sum(b.network for b in staying)
        for broker in self.brokers:
            broker.disk, broker.network = broker.disk * disk, broker.network * network
        return self

    def snapshot(self) -> Json:
        topics: dict[str, list[Json]] = {}
        for p in self.partitions:
            loads = {"sizeBytes": p.size, "bytesInPerSec": p.written, "bytesOutPerSec": p.read}
            topics.setdefault(p.topic, []).append({"partition": p.index, "replicas": p.replicas, **loads})

        def capacity(b: Broker) -> Json:
            return {
                "diskBytes": int(b.disk),
                "networkInBytesPerSec": int(b.network),
                "networkOutBytesPerSec": int(b.network),
            }

        return {
            "version": 1,
            "brokers": [{"id": b.id, "rack": b.rack, "capacity": capacity(b)} for b in self.brokers],
            "topics": [{"name": name, "partitions": partitions} for name, partitions in topics.items()],
        }

    def policy(self, name: str) -> Json:
        spec = {"kafka": {"bootstrapServers": ["127.0.0.1:9"]}, **self.spec}
        return {
            "apiVersion": "evenkeel.dev/v1alpha1",
            "kind": "BalancePolicy",
            "metadata": {"name": name},
            "spec": spec,
        }


def fleet(*racks: int) -> list[Broker]:
    """Deal ids out across racks of these sizes, so that the last ids span them."""
    order = [rack for turn in range(max(racks)) for rack, count in enumerate(racks) if turn < count]
    return [Broker(id, f"zone-{rack}") for id, rack in enumerate(order)]


def place(rng: Random, pool: Sequence[Broker], count: int, factor: int) -> list[list[int]]:
    """Round-robin leaders from a random start; followers at random, each in a rack of its own."""
    start, layout = rng.randrange(len(pool)), []
    for index in range(count):
        chosen = [pool[(start + index) % len(pool)]]
        while len(chosen) < factor:
            broker = rng.choice(pool)
            if all(broker.rack != other.rack for other in chosen):
                chosen.append(broker)
        layout.append([b.id for b in chosen])
    return layout


def workload(
    rng: Random,
    pool: Sequence[Broker],
    total: int,
    prefix: str = "topic",
    counts: Sequence[int] = USUAL_TOPICS,
    factors: Sequence[int] = (3,),
    median_rate: float = 20e3,
    sigma: float = 1.5,
) -> list[Partition]:
    """Topics with log-normal write rates, mixed retention and mixed consumer fan-out."""
    partitions: list[Partition] = []
    while len(partitions) < total:
        topic, count = f"{prefix}-{len(partitions)}", min(rng.choice(counts), total - len(partitions))
        rate = median_rate * rng.lognormvariate(0, sigma)
        retention, fan_out = rng.choice((6, 24, 24, 72, 168)) * HOUR, rng.choice((0, 1, 1, 2, 3, 8))
        for index, replicas in enumerate(place(rng, pool, count, rng.choice(factors))):
            written = min(rate * rng.lognormvariate(0, 0.3), FASTEST_WRITE)
            partitions.append(
                Partition(topic, index, replicas, int(written * retention), int(written), int(written * fan_out))
            )
    return partitions


SHAPES: dict[str, Callable[[Random], Cluster]] = {}


def shape(build: Callable[[Random], Cluster]) -> Callable[[Random], Cluster]:
    SHAPES[build.__name__.replace("_", "-")] = build
    return build


@shape
def few_large(rng: Random) -> Cluster:
    """6 to 12 brokers and 30 to 200 large partitions with heavy tails."""
    per_rack = rng.choice((2, 3, 4))
    brokers = fleet(per_rack, per_rack, per_rack)
    total = rng.randint(15 * per_rack, 50 * per_rack)
    return Cluster(
        brokers, workload(rng, brokers, total, counts=(3, 6, 6, 12), median_rate=400e3, sigma=1.1)
    ).provision()


@shape
def giant(rng: Random) -> Cluster:
    """One partition is 1.3 times a broker's fair share of the disk."""
    brokers = fleet(4, 4, 4)
    partitions = workload(rng, brokers, 600)
    rest, share = sum(p.size for p in partitions), 1.3 * 3 / len(brokers)
    partitions.append(
        Partition("giant", 0, place(rng, brokers, 1, 3)[0], int(rest * share / (1 - share)), 50_000, 50_000)
    )
    return Cluster(brokers, partitions).provision(disk_use=0.3)


@shape
def uneven_racks(rng: Random) -> Cluster:
    """Three replicas in racks of 5, 4 and 3 brokers, so that no layout is in band."""
    brokers = fleet(5, 4, 3)
    return Cluster(brokers, workload(rng, brokers, 900)).provision()


@shape
def one_more(rng: Random) -> Cluster:
    """Three replicas in three racks of 3 brokers, and one empty broker added to one rack."""
    brokers = fleet(4, 3, 3)
    return Cluster(brokers, workload(rng, brokers[:9], 900)).provision()


@shape
def mixed_capacity(rng: Random) -> Cluster:
    """Three generations of hardware, whose disks (1, 2, 4) grew faster than their networks (1, 1, 2)."""
    brokers = fleet(3, 3, 3)
    for broker in brokers:
        broker.disk, broker.network = ((1, 1), (2, 1), (4, 2))[broker.id // 3]
    return Cluster(brokers, workload(rng, brokers, 600)).provision(disk_use=0.25)


def planted_drain(rng: Random, total: int, full: float, sigma: float) -> Cluster:
    """Lays out 27 equal brokers to just under `full`, then hands some replicas to a broker that is to be drained."""
    brokers = fleet(10, 9, 9)
    *staying, drained = brokers
    partitions = workload(rng, staying, total, median_rate=200e3, sigma=sigma)
    used: Counter[int] = Counter()
    for p in sorted(partitions, key=lambda p: -p.size):
        p.replicas = [
            min((b.id for b in staying if b.rack == rack), key=used.__getitem__)
            for rack in ("zone-0", "zone-1", "zone-2")
        ]
        rng.shuffle(p.replicas)
        used.update(dict.fromkeys(p.replicas, p.size))
    cluster = Cluster(brokers, partitions, {"brokers": {"drain": [drained.id]}}).provision()
    disk = max(used.values()) / full
    for broker in brokers:
        broker.disk = disk
    for donor in (b.id for b in staying if b.rack == drained.rack):
        for p in rng.sample(partitions, len(partitions)):
            if donor in p.replicas and used[donor] - p.size >= 0.75 * disk and used[drained.id] + p.size <= 0.84 * disk:
                cluster.witness.append({"topic": p.topic, "partition": p.index, "replicas": p.replicas})
                p.replicas = [drained.id if id == donor else id for id in p.replicas]
                used.update({donor: -p.size, drained.id: p.size})
    return cluster


@shape
def tight_drain(rng: Random) -> Cluster:
    """Disks at 75 to 84%, and a drain that provably fits under 85% with 1 point to spare."""
    return planted_drain(rng, 900, 0.84, 1.0)


@shape
def full_drain(rng: Random) -> Cluster:
    """Drains 3 of 24 brokers that hold few large partitions, placed at random; the rest will average 80%."""
    brokers = fleet(8, 8, 8)
    partitions = workload(rng, brokers, 400, median_rate=200e3, sigma=0.8)
    return Cluster(brokers, partitions, {"brokers": {"drain": [21, 22, 23]}}).provision(disk_use=0.8)


def rack_drained(rng: Random, brokers: list[Broker]) -> Cluster:
    drain = [b.id for b in brokers if b.rack == "zone-0"]
    return Cluster(brokers, workload(rng, brokers, 900), {"brokers": {"drain": drain}}).provision()


@shape
def rack_drain(rng: Random) -> Cluster:
    """Drains one rack of four."""
    return rack_drained(rng, fleet(3, 3, 3, 3))


@shape
def rack_drain_to_two(rng: Random) -> Cluster:
    """Drains one rack of three, so that three replicas share two racks."""
    return rack_drained(rng, fleet(4, 4, 4))


@shape
def topic_spread(rng: Random) -> Cluster:
    """The goal topicSpread, with about 750 topics of 1 to 6 partitions."""
    brokers = fleet(4, 4, 4)
    return Cluster(
        brokers, workload(rng, brokers, 2000, counts=SMALL_TOPICS), {"goals": {"topicSpread": {}}}
    ).provision()


@shape
def pinned(rng: Random) -> Cluster:
    """A third of the partitions are pinned and a third excluded, and three brokers are new."""
    brokers = fleet(4, 4, 4)
    partitions = [p for prefix in ("pinned", "excluded", "free") for p in workload(rng, brokers[:9], 300, prefix)]
    return Cluster(brokers, partitions, {"topics": {"pinned": ["^pinned-"], "exclude": ["^excluded-"]}}).provision()


@shape
def pools(rng: Random) -> Cluster:
    """Two pools of six brokers that share no topic. One has four times the other's load."""
    brokers = fleet(4, 4, 4)
    busy, quiet = brokers[:6], brokers[6:]
    partitions = workload(rng, busy, 300, "busy", median_rate=80e3) + workload(rng, quiet, 300, "quiet")
    rules = [
        {"topics": [f"^{name}-"], "only": {"ids": [b.id for b in pool]}}
        for name, pool in (("busy", busy), ("quiet", quiet))
    ]
    return Cluster(brokers, partitions, {"topics": {"placement": rules}}).provision(disk_use=0.25, network_use=0.2)


@shape
def budget(rng: Random) -> Cluster:
    """Nine brokers become twelve, and each plan may copy 3% of the data."""
    brokers = fleet(4, 4, 4)
    partitions = workload(rng, brokers[:9], 900)
    allowed = int(0.03 * sum(p.size * len(p.replicas) for p in partitions))
    return Cluster(brokers, partitions, {"execution": {"maxBytesPerPlan": allowed}}).provision()


@shape
def wide(rng: Random) -> Cluster:
    """600 brokers, 60 of them new, and 60,000 partitions."""
    brokers = fleet(200, 200, 200)
    return Cluster(brokers, workload(rng, brokers[:540], 60_000, sigma=1.2)).provision(disk_use=0.25, network_use=0.1)


@shape
def wide_sparse(rng: Random) -> Cluster:
    """510 brokers and 15,000 partitions, the largest of which are near a fair share."""
    brokers = fleet(170, 170, 170)
    return Cluster(brokers, workload(rng, brokers, 15_000)).provision(disk_use=0.15, network_use=0.05)


@shape
def tenfold(rng: Random) -> Cluster:
    """Ten times the benchmark's usual size: 120 brokers, 30 of them new, and 30,000 partitions."""
    brokers = fleet(40, 40, 40)
    return Cluster(brokers, workload(rng, brokers[:90], 30_000)).provision(disk_use=0.25, network_use=0.15)


@shape
def tenfold_spread(rng: Random) -> Cluster:
    """The same size with the goal topicSpread."""
    brokers = fleet(40, 40, 40)
    return Cluster(brokers, workload(rng, brokers[:90], 30_000), {"goals": {"topicSpread": {}}}).provision(0.25, 0.15)


@shape
def wide_spread(rng: Random) -> Cluster:
    """1,000 brokers, 100 of them new, and 5,000 topics of 20 partitions, with the goal topicSpread."""
    brokers = fleet(334, 333, 333)
    partitions = workload(rng, brokers[:900], 100_000, counts=(20,), sigma=1.0)
    return Cluster(brokers, partitions, {"goals": {"topicSpread": {}}}).provision(0.25, 0.1)


def striped(brokers: Sequence[Broker], leader: int) -> list[int]:
    """As Kafka lays out a new topic: the leader and the two brokers after it."""
    return [brokers[(leader + step) % len(brokers)].id for step in range(3)]


@shape
def balanced(rng: Random) -> Cluster:
    """Every topic is striped over all brokers and its partitions are within 3% of each other. Nothing should move."""
    brokers, partitions = fleet(4, 4, 4), []
    for model in workload(rng, brokers, 60, counts=(1,)):
        for index in range(len(brokers)):
            size, written, read = (
                int(load * rng.uniform(0.97, 1.03)) for load in (model.size, model.written, model.read)
            )
            partitions.append(Partition(model.topic, index, striped(brokers, index), size, written, read))
    return Cluster(brokers, partitions).provision()


@shape
def ordinary(rng: Random) -> Cluster:
    """12 brokers and 600 partitions: the start for planning again, and for drift."""
    brokers = fleet(4, 4, 4)
    return Cluster(brokers, workload(rng, brokers, 600)).provision()


def main(arguments: list[str]) -> None:
    if arguments == ["--list"]:
        print("\n".join(f"{name:20}{build.__doc__}" for name, build in SHAPES.items()))
        return
    if len(arguments) != 3 or arguments[0] not in SHAPES or not arguments[1].isdigit():
        sys.exit(__doc__)
    name, seed, directory = arguments[0], int(arguments[1]), Path(arguments[2])
    cluster = SHAPES[name](Random(f"{name}/{seed}"))
    files = {"snapshot": cluster.snapshot(), "policy": cluster.policy(name)}
    if cluster.witness:
        files["witness"] = {"version": 1, "partitions": cluster.witness}
    directory.mkdir(parents=True, exist_ok=True)
    for stem, content in files.items():
        (directory / f"{stem}.json").write_text(json.dumps(content, separators=(",", ":")))


if __name__ == "__main__":
    main(sys.argv[1:])
