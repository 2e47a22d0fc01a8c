#!/usr/bin/env python3
"""Judge the planner where one plan on an easy cluster tells too little. It shares no code with the planner.

usage: hard.py BINARY [--seed N] [CHECK ...]
Prints a row for each check and shape, and exits 1 if one misses its target.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from shapes import SHAPES, Cluster, Json, Partition

HELD: dict[str, Callable[[Partition], int]] = {
    "disk": lambda p: p.size,
    "networkIn": lambda p: p.written,
    "replicas": lambda p: 1,
}
LED: dict[str, Callable[[Partition], int]] = {"networkOut": lambda p: p.sent, "leaders": lambda p: 1}

Result = tuple[bool, str]


class Planner:
    def __init__(self, binary: str) -> None:
        self.binary = binary

    def plan(self, cluster: Cluster) -> tuple[Cluster, Json]:
        """The cluster after a plan, and the plan."""
        with tempfile.TemporaryDirectory() as folder:
            snapshot, policy = Path(folder, "snapshot.json"), Path(folder, "policy.json")
            snapshot.write_text(json.dumps(cluster.snapshot()))
            policy.write_text(json.dumps(cluster.policy("hard")))
            command = [self.binary, "plan", "--snapshot", str(snapshot), "--policy", str(policy), "--output", "json"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise ValueError(f"exit {done.returncode}: {' '.join(done.stderr.split())[-90:]}")
        plan = json.loads(done.stdout)
        targets = {(move["topic"], move["partition"]): move["to"] for move in plan["moves"]}
        after = [replace(p, replicas=targets.get((p.topic, p.index), p.replicas)) for p in cluster.partitions]
        rack = {b.id: b.rack for b in cluster.brokers}
        for old, new in zip(cluster.partitions, after):
            if not len(old.replicas) == len(new.replicas) == len({rack[b] for b in new.replicas}):
                raise ValueError(f"illegal replicas {new.replicas} for {new.topic}-{new.index}")
        return replace(cluster, partitions=after), plan


def stored(cluster: Cluster) -> int:
    return sum(p.size * len(p.replicas) for p in cluster.partitions)


def gains(before: Cluster, after: Cluster) -> Iterator[tuple[Partition, int]]:
    """Each copy: a partition, and the broker that gains it."""
    return (
        (new, b) for old, new in zip(before.partitions, after.partitions) for b in set(new.replicas) - set(old.replicas)
    )


def copied(before: Cluster, after: Cluster) -> int:
    return sum(p.size for p, _ in gains(before, after))


def peers(cluster: Cluster, goal: str) -> list[list[int]]:
    """The groups of equal brokers among which the rules let this load move. Every partition has a replica in each rack."""
    staying = [b for b in cluster.brokers if b.id not in cluster.spec.get("brokers", {}).get("drain", [])]
    pools = [rule["only"]["ids"] for rule in cluster.spec.get("topics", {}).get("placement", [])] or [
        [b.id for b in staying]
    ]
    if goal in LED:
        return pools
    return [
        [b.id for b in staying if b.id in pool and b.rack == rack]
        for pool in pools
        for rack in sorted({b.rack for b in staying})
    ]


def outside(cluster: Cluster) -> dict[str, int]:
    """For each goal, the brokers that are over 10% from the mean of their peers."""
    found: Counter[str] = Counter()
    for goal, weigh in (HELD | LED).items():
        load: Counter[int] = Counter()
        for p in cluster.partitions:
            load.update(dict.fromkeys(p.replicas if goal in HELD else p.replicas[:1], weigh(p)))
        for group in peers(cluster, goal):
            mean = sum(load[b] for b in group) / len(group)
            low, high = 0.9 * mean * (1 - 1e-6), 1.1 * mean * (1 + 1e-6)
            if goal in ("replicas", "leaders"):
                low, high = math.floor(low), math.ceil(high)
            found[goal] += sum(not low <= load[b] <= high for b in group)
    return dict(+found)


def attainable(planner: Planner, cluster: Cluster) -> Result:
    """Where racks or pools forbid equal loads, the plan evens each group, calls that balanced, and copies little."""
    after, plan = planner.plan(cluster)
    unmet = [goal["goal"] for goal in plan["goals"] if not goal["met"]]
    excess = copied(cluster, after) / max(plan["cost"]["lowerBoundBytes"], 1)
    figures = f"copies {copied(cluster, after) / stored(cluster):.1%}, {excess:.2f} times its bound; outside {outside(after)}; unmet {unmet}"
    return not outside(after) and not unmet and excess <= 1.20, figures


def noise(planner: Planner, cluster: Cluster) -> Result:
    """After the first plan, 30 more on loads that wander by 5% around the first copy at most 1.5% of the data."""
    rng, total, current = Random(1), 0, planner.plan(cluster)[0]

    def near(load: int) -> int:
        return int(load * rng.uniform(0.95, 1.05))

    for _ in range(30):
        pairs = zip(cluster.partitions, current.partitions)
        seen = replace(
            cluster,
            partitions=[
                replace(now, size=near(p.size), written=near(p.written), read=near(p.read)) for p, now in pairs
            ],
        )
        current = planner.plan(seen)[0]
        total += copied(seen, current)
    return total <= 0.015 * stored(cluster), f"copies {total / stored(cluster):.1%} of the data"


def portions(planner: Planner, cluster: Cluster) -> Result:
    """Plans under a byte budget reach the band, for at most 1.10 times the bytes of one plan with no budget."""
    whole, total, current = copied(cluster, planner.plan(replace(cluster, spec={}))[0]), 0, cluster
    for _ in range(25):
        after, plan = planner.plan(current)
        total, current = total + copied(current, after), after
        if not plan["moves"]:
            break
    return not outside(
        current
    ) and total <= 1.10 * whole, f"{total / whole:.2f} times one plan; outside {outside(current)}"


def tight(planner: Planner, cluster: Cluster) -> Result:
    """A drain that only just fits still ends with even replica counts, as the shape's witness does."""
    after = planner.plan(cluster)[0]
    drained = cluster.spec["brokers"]["drain"]
    needed = sum(p.size for p in cluster.partitions for b in p.replicas if b in drained)
    excess = copied(cluster, after) / needed
    return "replicas" not in outside(
        after
    ) and excess <= 1.05, f"{excess:.2f} times the drained bytes; outside {outside(after)}"


def survivors(cluster: Cluster, failed: int) -> Counter[int]:
    """What each other broker sends once one has failed and the next replica in each list leads."""
    sent: Counter[int] = Counter({b.id: 0 for b in cluster.brokers if b.id != failed})
    for p in cluster.partitions:
        if alive := [b for b in p.replicas if b != failed]:
            sent[alive[0]] += p.read + p.written * (len(alive) - 1)
    return sent


def worst_survivor(cluster: Cluster, reorder: bool = False) -> float:
    """How far the busiest survivor of any one failure is above their mean; optionally after swapping followers to lower that."""
    network, worst = {b.id: b.network for b in cluster.brokers}, 0.0
    for failed in network:
        sent = survivors(cluster, failed)
        orphans = [
            (p.read + p.written, p.replicas[1:])
            for p in cluster.partitions
            if p.replicas[0] == failed and len(p.replicas) == 3
        ]
        for rate, followers in sorted(orphans, reverse=True) * (8 if reorder else 0):
            heir, other = followers
            if (sent[other] + rate) / network[other] < sent[heir] / network[heir]:
                sent.update({heir: -rate, other: rate})
                followers.reverse()
        mean = sum(sent.values()) / sum(network[b] for b in sent)
        worst = max(worst, max(sent[b] / network[b] for b in sent) / mean - 1)
    return worst


def failover(planner: Planner, cluster: Cluster) -> Result:
    """With the goal `failover`, swapping followers could lower the worst survivor by at most 5 points, and nothing more is copied."""
    plain = planner.plan(cluster)[0]
    without = f"without the goal {worst_survivor(plain):.0%}, reordered {worst_survivor(plain, reorder=True):.0%}"
    try:
        after = planner.plan(replace(cluster, spec=cluster.spec | {"goals": {"failover": {}}}))[0]
    except ValueError as error:
        return False, f"{without}; with it {error}"
    worst, reachable = worst_survivor(after), min(worst_survivor(layout, reorder=True) for layout in (plain, after))
    return worst <= reachable + 0.05 and copied(cluster, after) <= 1.02 * copied(
        cluster, plain
    ), f"{without}; with it {worst:.0%}"


def zones(planner: Planner, cluster: Cluster) -> Result:
    """Where traffic between zones has a price, a scale-out sends at most 15% of its bytes across, and copies at most 5% more."""
    plain = planner.plan(replace(cluster, spec={}))[0]
    after = planner.plan(replace(cluster, spec={"execution": {"pricePerGiBAcrossZones": 0.02}}))[0]
    rack = {b.id: b.rack for b in cluster.brokers}
    source = {(p.topic, p.index): rack[p.replicas[0]] for p in cluster.partitions}
    across = sum(p.size for p, gainer in gains(cluster, after) if rack[gainer] != source[p.topic, p.index]) / copied(
        cluster, after
    )
    excess = copied(cluster, after) / copied(cluster, plain)
    return across <= 0.15 and excess <= 1.05 and not outside(
        after
    ), f"{across:.0%} across, {excess:.2f} times the bytes; outside {outside(after)}"


def scale(planner: Planner, cluster: Cluster) -> Result:
    """A thousand brokers with the goal `topicSpread` meet every goal in 10 s, writing and reading the files included."""
    start = time.perf_counter()
    plan = planner.plan(cluster)[1]
    seconds, unmet = time.perf_counter() - start, [goal["goal"] for goal in plan["goals"] if not goal["met"]]
    return seconds <= 10 and not unmet, f"{seconds:.1f} s; unmet {unmet}"


CHECKS: dict[Callable[[Planner, Cluster], Result], list[str]] = {
    attainable: ["uneven-racks", "one-more", "pools"],
    noise: ["ordinary", "uneven-racks", "one-more", "giant"],
    portions: ["budget"],
    tight: ["tight-drain"],
    failover: ["balanced", "ordinary", "mixed-capacity"],
    zones: ["budget"],
    scale: ["wide-spread"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("checks", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.checks) - {check.__name__ for check in CHECKS}:
        parser.error(f"no such check: {', '.join(unknown)}")
    verdicts = []
    for check, names in CHECKS.items():
        for name in names if check.__name__ in arguments.checks or not arguments.checks else []:
            try:
                holds, figures = check(Planner(arguments.binary), SHAPES[name](Random(f"{name}/{arguments.seed}")))
            except ValueError as error:
                holds, figures = False, str(error)
            verdicts.append(holds)
            print(f"{'ok  ' if holds else 'MISS'} {check.__name__:11}{name:20}{figures}", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} hold")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
