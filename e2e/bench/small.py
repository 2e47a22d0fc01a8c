#!/usr/bin/env python3
"""Compare plans for random clusters of three to six brokers with the optimum of an integer programme, solved by HiGHS.

Exits 1 unless 99 plans in 100 copy at most 1.15 times the optimum, and all at most 1.5 times. A plan that ends outside
a band, though some layout is in all of them, counts as above both.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from hard import HELD, LED, Planner, copied
from shapes import GIB, Broker, Cluster, Partition, place

MIB = 1 << 20
SOLVER_SECONDS = 5

Weight = Callable[[Partition], int]


def draw(rng: Random) -> Cluster:
    """Log-normal partitions on equal brokers. Half of the clusters have traffic, and a third an empty broker."""
    count = rng.randint(3, 6)
    racks = rng.choice([count, *(racks for racks in (2, 3) if count % racks == 0)])
    brokers = [Broker(id, f"zone-{id % racks}") for id in range(count)]
    factor = rng.choice([factor for factor in (1, 2, 2, 3, 3) if factor <= racks and factor < count])
    pool = brokers[:-1] if rng.random() < 1 / 3 else brokers
    has_traffic, sigma = rng.random() < 0.5, rng.uniform(0.5, 1.3)
    partitions = []
    for index, replicas in enumerate(place(rng, pool, rng.randint(2 * count, 6 * count), factor)):
        size = math.ceil(16 * rng.lognormvariate(0, sigma)) * GIB
        written = min(int(MIB * rng.lognormvariate(-0.5, 0.7)), 8 * MIB) * has_traffic
        partitions.append(Partition("topic", index, replicas, size, written, written * rng.randint(0, 3)))
    cluster = Cluster(brokers, partitions).provision(disk_use=0.1, network_use=0.05)
    for broker in brokers:
        broker.network = broker.network or GIB
    return cluster


def bands(cluster: Cluster) -> Iterator[tuple[bool, Weight, float, float]]:
    """For each goal: whether only the leader carries it, a partition's load, and the two edges of the band."""
    for goal, weigh in (HELD | LED).items():
        mean = sum(weigh(p) * (1 if goal in LED else len(p.replicas)) for p in cluster.partitions) / len(
            cluster.brokers
        )
        if goal in ("replicas", "leaders"):
            yield goal in LED, weigh, math.floor(0.9 * mean + 1e-9), math.ceil(1.1 * mean - 1e-9)
        elif mean:
            yield goal in LED, weigh, 0.9 * mean, 1.1 * mean


def is_in_band(cluster: Cluster) -> bool:
    return all(
        low * (1 - 1e-6)
        <= sum(weigh(p) for p in cluster.partitions if b.id in p.replicas[: 1 if led else None])
        <= high * (1 + 1e-6)
        for led, weigh, low, high in bands(cluster)
        for b in cluster.brokers
    )


def programme(cluster: Cluster) -> str:
    """In LP format. `h` says that a broker holds a partition, and `l` that it leads it. The objective is in GiB."""
    ids, partitions = [b.id for b in cluster.brokers], cluster.partitions
    rows = []
    for p in partitions:
        rows.append(" + ".join(f"h{p.index}_{b}" for b in ids) + f" = {len(p.replicas)}")
        rows.append(" + ".join(f"l{p.index}_{b}" for b in ids) + " = 1")
        rows.extend(f"l{p.index}_{b} - h{p.index}_{b} <= 0" for b in ids)
        for rack in sorted({b.rack for b in cluster.brokers}):
            rows.append(" + ".join(f"h{p.index}_{b.id}" for b in cluster.brokers if b.rack == rack) + " <= 1")
    for led, weigh, low, high in bands(cluster):
        unit = max(map(weigh, partitions))
        for b in ids:
            load = " + ".join(f"{weigh(p) / unit:.12f} {'l' if led else 'h'}{p.index}_{b}" for p in partitions)
            rows += [f"{load} >= {low / unit:.12f}", f"{load} <= {high / unit:.12f}"]
    cost = " + ".join(f"{p.size // GIB} h{p.index}_{b}" for p in partitions for b in ids if b not in p.replicas)
    names = [f"{kind}{p.index}_{b}" for kind in "hl" for p in partitions for b in ids]
    return "\n".join(["Minimize", cost, "Subject To", *rows, "Binary", *names, "End", ""])


def optimum(solver: Path, cluster: Cluster) -> tuple[str, int]:
    """The solver's status, and where that is `Optimal`, the fewest bytes that bring every goal into its band."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.lp").write_text(programme(cluster))
        options = ["--time_limit", str(SOLVER_SECONDS), "--parallel", "off", "--solution_file", "solution"]
        subprocess.run([str(solver), *options, "model.lp"], cwd=folder, capture_output=True, check=False)
        lines = Path(folder, "solution").read_text().splitlines()
    objectives = [float(line.split()[1]) for line in lines if line.startswith("Objective")]
    return lines[1], round(objectives[0]) * GIB if lines[1] == "Optimal" else 0


def excess(planner: Planner, cluster: Cluster, fewest: int) -> float:
    after = planner.plan(cluster)[0]
    return max(copied(cluster, after), 1) / max(fewest, 1) if is_in_band(after) else math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=500)
    arguments = parser.parse_args()
    setup = [str(Path(__file__).resolve().parent.parent / "setup"), "solver"]
    solver = Path(subprocess.run(setup, stdout=subprocess.PIPE, text=True, check=True).stdout.strip(), "highs")
    ratios, statuses = [], []
    for number in range(arguments.count):
        cluster = draw(Random(f"small/{arguments.seed}/{number}"))
        status, fewest = optimum(solver, cluster)
        statuses.append(status)
        if status == "Optimal":
            ratios.append(excess(Planner(arguments.binary), cluster, fewest))
            if ratios[-1] > 1.15:
                print(f"cluster {number}: {ratios[-1]:.2f} times the optimum", flush=True)
    print(", ".join(f"{status}: {statuses.count(status)}" for status in sorted(set(statuses))))
    near = sum(ratio <= 1.15 for ratio in ratios)
    print(f"{near} of {len(ratios)} plans are within 1.15 times the optimum, and the worst is {max(ratios):.2f}")
    sys.exit(near < 0.99 * len(ratios) or max(ratios) > 1.5)


if __name__ == "__main__":
    main()
