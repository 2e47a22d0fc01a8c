#!/usr/bin/env python3
"""Plan every generated cluster with a release build and compare with the reference figures. With no NAME, the checks
of hard.py follow.

Exits 1 if any row misses a target. The targets for bytes and changes belong to the reference seed; on another seed a
plan must be legal, in band and within the time and memory targets.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generate import SCENARIOS, Json

HERE = Path(__file__).resolve().parent
WORKSPACE = HERE.parent.parent


def build() -> Path:
    subprocess.run(["cargo", "build", "--locked", "--release", "--bin", "evenkeel"], cwd=WORKSPACE, check=True)
    return WORKSPACE / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "evenkeel"


def plan(binary: Path, cluster: Path, output: str) -> tuple[float, float]:
    """Run the planner as a whole process, writing CLUSTER.OUTPUT; return its seconds and peak MiB."""
    inputs = ["--snapshot", f"{cluster}.snapshot.json", "--policy", f"{cluster}.policy.yaml"]
    command = [str(binary.resolve()), "plan", *inputs, "--output", output]
    with open(f"{cluster}.{output}", "w") as sink:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=sink, stderr=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def judge(cluster: Path) -> Json:
    files = [f"{cluster}.snapshot.json", f"{cluster}.reassignment"]
    command = [sys.executable, "-B", str(HERE / "check.py"), cluster.name, *files]
    judged = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if not judged.stdout:
        sys.exit(f"{cluster.name}: the plan could not be judged")
    verdict: Json = json.loads(judged.stdout)
    return verdict | {"changes": verdict["replicasMoved"] + verdict["leadersChanged"]}


def own_bound(binary: Path, cluster: Path) -> int:
    plan(binary, cluster, "json")
    return int(json.loads(Path(f"{cluster}.json").read_text())["cost"]["lowerBoundBytes"])


def misses(result: Json, target: Json) -> list[str]:
    checks = {
        f"illegal {result['faults']}": result["faults"],
        f"outside band {result['brokersOutsideBand']}": result["brokersOutsideBand"],
        "bound above the plan": result["bound"] > result["bytesMoved"],
        **{figure: result[figure] > most for figure, most in target.items()},
    }
    return [miss for miss, found in checks.items() if found]


def ratio(moved: int, other: int | None) -> str:
    return f"{moved / other:11.3f}" if other else f"{'-':>11}"


def report(name: str, result: Json, reference: Json, same_seed: bool) -> bool:
    """Print one row, and return whether it is on target."""
    target = {key: most for key, most in reference["target"].items() if same_seed or key in ("seconds", "peakMiB")}
    peers = [reference["floorBytes"], reference["cruiseControl"]["bytesMoved"]] if same_seed else [None, None]
    ratios = " ".join(ratio(result["bytesMoved"], other) for other in [result["bound"], *peers])
    found = misses(result, target)
    figures = f"{result['changes']:8} {result['seconds']:8.2f} {result['peakMiB']:6.0f}"
    print(f"{name:15} {ratios} {figures}  {'; '.join(found) or 'ok'}", flush=True)
    return not found


def main() -> None:
    references = json.loads((HERE / "reference.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCENARIOS))
    parser.add_argument("--seed", type=int, default=references["seed"])
    parser.add_argument("--binary", type=Path, help="the evenkeel to measure; by default a release build is made")
    args = parser.parse_intermixed_args()
    names = args.names or list(SCENARIOS)
    if unknown := [name for name in names if name not in SCENARIOS]:
        parser.error(f"no such cluster: {', '.join(unknown)}")
    if args.binary and not os.access(args.binary, os.X_OK):
        parser.error(f"{args.binary} is not a program")
    binary = args.binary or build()
    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, HERE / "generate.py", scratch, "--seed", str(args.seed), *names], check=True)
        # A child's peak memory starts at this process's own, so all are measured before this one reads anything large.
        measured = {name: plan(binary, Path(scratch, name), "reassignment") for name in names}
        print(f"{'':15} bytes/bound bytes/floor  bytes/peer  changes  seconds    MiB")
        for name, (seconds, mib) in measured.items():
            cluster = Path(scratch, name)
            result = judge(cluster) | {"seconds": seconds, "peakMiB": mib, "bound": own_bound(binary, cluster)}
            if not report(name, result, references["scenarios"][name], args.seed == references["seed"]):
                missed.append(name)
    summary = f"{len(names) - len(missed)} of {len(names)} on target"
    print(f"{summary}; missed: {', '.join(missed)}" if missed else summary, flush=True)
    harder = [sys.executable, "-B", str(HERE / "hard.py"), str(binary.resolve()), "--seed", str(args.seed)]
    holds = bool(args.names) or subprocess.run(harder, check=False).returncode == 0
    sys.exit(0 if holds and not missed else 1)


if __name__ == "__main__":
    main()
