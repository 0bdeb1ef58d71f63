"""This working tree beside an earlier commit: turns and effects a second, as a multiple of that commit's.

Both sides run this tree's workloads, each with its own client and server. A server's speed differs from one start to
the next, so each pair starts fresh ones, and within a pair the sides alternate round by round.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean, mean, median

import msgspec

from bench import effects, stores, turns
from bench.measure import percentile, table
from bench.rounds import SHAPES, client_processes, one_round, title
from epochboard import client

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("schemas", "client", "projections", "server", "ops")
EFFECTS = "effects"


class Figures(msgspec.Struct):
    rate: float
    p99: float | None = None


def _answer_rounds(seconds: float) -> None:
    """One side. It runs a round for each line that it reads, with the Epochboard that PYTHONPATH names."""
    with stores.epochboard() as server, client_processes() as pool:
        pool.submit(turns.load_now, "Epochboard", server.address).result()
        print(client.__file__, flush=True)
        for work in map(str.strip, sys.stdin):
            if work == EFFECTS:
                figures = Figures(pool.submit(effects.measure, "Epochboard", server.address, seconds).result())
            else:
                done = one_round(pool, turns.client, "Epochboard", server, work, seconds)
                figures = Figures(done.rate, percentile(done.latencies, 0.99))
            print(msgspec.json.encode(figures).decode(), flush=True)


@contextmanager
def _side(tree: Path, seconds: float) -> Iterator[Callable[[str], Figures]]:
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(tree / folder) for folder in FOLDERS)}
    command = [sys.executable, __file__, "--side", "--seconds", str(seconds)]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def reply() -> str:
            if not (line := process.stdout and process.stdout.readline()):
                raise SystemExit(f"The benchmark does not run on {tree}.")
            return line

        def run(work: str) -> Figures:
            print(work, file=process.stdin, flush=True)
            return msgspec.json.decode(reply(), type=Figures)

        if not Path(imported := reply().strip()).is_relative_to(tree):
            raise SystemExit(f"The side for {tree} imported {imported} instead.")
        yield run


def _pair(trees: Sequence[Path], works: Sequence[str], rounds: int, seconds: float) -> dict[Path, dict[str, Figures]]:
    """Each tree's mean figures, on one fresh server each."""
    done: dict[Path, dict[str, list[Figures]]] = {tree: {work: [] for work in works} for tree in trees}
    with ExitStack() as stack:
        sides = [(tree, stack.enter_context(_side(tree, seconds))) for tree in trees]
        for work in works:
            for _ in range(rounds):
                for tree, run in sides:
                    done[tree][work].append(run(work))
                sides.reverse()
    return {tree: {work: _mean(all) for work, all in by_work.items()} for tree, by_work in done.items()}


def _mean(rounds: Sequence[Figures]) -> Figures:
    p99s = [each.p99 for each in rounds if each.p99]
    return Figures(mean(each.rate for each in rounds), mean(p99s) if p99s else None)


def _row(work: str, pairs: Sequence[tuple[Mapping[str, Figures], Mapping[str, Figures]]]) -> list[object]:
    both = [(now[work], then[work]) for now, then in pairs]
    rates = [now.rate / then.rate for now, then in both]
    p99s = [now.p99 / then.p99 for now, then in both if now.p99 and then.p99]
    name = "Effects" if work == EFFECTS else f"Turns, {title(work)}"
    return [name, median(rates), geometric_mean(rates), min(rates), max(rates), median(p99s) if p99s else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--only", nargs="+", choices=[*SHAPES, EFFECTS], default=[*SHAPES, EFFECTS])
    parser.add_argument("--pairs", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=2, help="of each side, in each pair")
    parser.add_argument("--seconds", type=float, default=2.0, help="of each round")
    parser.add_argument("--side", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return _answer_rounds(options.seconds)

    with stores.scratch() as then:
        sources = [f"{folder}/epochboard" for folder in FOLDERS]
        archive = subprocess.run(["git", "archive", options.commit, *sources], cwd=ROOT, stdout=subprocess.PIPE)
        if archive.returncode:
            raise SystemExit(f"git cannot export {options.commit}.")
        subprocess.run(["tar", "-x", "-C", then], input=archive.stdout, check=True)
        pairs, trees = [], [ROOT, then]
        for _ in range(options.pairs):
            figures = _pair(trees, options.only, options.rounds, options.seconds)
            pairs.append((figures[ROOT], figures[then]))
            trees.reverse()
    table(
        f"As a multiple of {options.commit}, in {options.pairs} pairs",
        ["Work", "Median rate", "Mean", "Lowest", "Highest", "Median p99"],
        (_row(work, pairs) for work in options.only),
    )


if __name__ == "__main__":
    main()
