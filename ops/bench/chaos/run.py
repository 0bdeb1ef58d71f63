"""Chaos: a cluster of real processes under turns, retractions and sagas, struck by one fault after another.

It is judged from what the clients saw, from the outside service's ledger, and by `epochboard audit` and `verify`.
A process that ends by itself, or a board that does not come back, also counts. With any finding the exit status is 1,
and the cluster's folder is kept. The seed fixes the faults, not how the processes interleave.
"""

import argparse
import asyncio
import logging
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path
from time import monotonic
from typing import get_args

import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "examples"))

from bench import disks
from bench.chaos import sabotage, worker
from bench.chaos.faults import CLIENTS, Fault, Scene, Victim, schedule
from bench.chaos.judge import Finding, judge
from bench.chaos.load import CUSTOMER, Load
from bench.chaos.network import Network
from bench.chaos.observing import events
from epochboard.client import Board, Busy, ServerFault, connect
from epochboard.ops.cli.logs import configure_logs
from epochboard.ops.cluster import LocalCluster, clean_environment, local_cluster
from epochboard.ops.cluster_process import Member
from support import accounts, ledger
from support.provider import Provider, environment, running_service

BOARDS = ("red", "green", "blue")
RETENTION = {"blue": 10.0}
"""Every board is compacted again and again. The others keep all their history, so that all of it is audited."""
WORKERS = 2
PATIENCE = 90.0
"""How long a healed cluster may take to commit again, or to finish its work."""
COMMITS_BETWEEN_FAULTS = 10
SERVICE_FAULTS = (ledger.Fault("lose_reply", share=0.02), ledger.Fault("answer_late", share=0.5, delay=0.15))
"""Slow answers, so that a worker which is struck has calls in flight."""
SHOWN = 5


async def reached(condition: Callable[[], object]) -> bool:
    deadline = monotonic() + PATIENCE
    while not condition() and monotonic() < deadline:
        await asyncio.sleep(0.05)
    return bool(condition())


async def start_workers(cluster: LocalCluster, provider: Provider, stack: AsyncExitStack) -> list[Member]:
    workers = []
    for name in (f"worker-{number + 1}" for number in range(WORKERS)):
        command = [sys.executable, "-P", worker.__file__, str(provider.port), *BOARDS]
        env = environment(EPOCHBOARD_URL=cluster.url("operator", name))
        workers.append(member := Member(name, command, env, cluster.path / f"{name}.log"))
        stack.callback(member.kill)
        member.start()
    for member in workers:
        await asyncio.wait_for(member.says(worker.WORKING), PATIENCE)
    return workers


async def commits_resume(loads: Sequence[Load]) -> bool:
    wanted = [(load.history, load.history.acknowledged + COMMITS_BETWEEN_FAULTS) for load in loads]
    return await reached(lambda: all(history.acknowledged >= count for history, count in wanted))


async def torment(scene: Scene, loads: Sequence[Load], faults: Sequence[Fault]) -> list[Finding]:
    findings = []
    for number, fault in enumerate(faults, 1):
        await scene.strike(fault)
        healed, resumed = monotonic(), await commits_resume(loads)
        print(f"{number:>4}  {fault!s:<44}every board busy {monotonic() - healed:.1f} s later", flush=True)
        for member in scene.members:
            if not member.running:
                findings.append(Finding("process ended", f"{member.name}, with {member.status}, by fault {number}"))
                member.start()
        if not resumed:
            return [*findings, Finding("no recovery", f"a board did not commit again after fault {number}")]
    return findings


async def come_to_rest(board: Board, provider: Provider) -> None:
    """Until nothing can move without a person. What still moves after `PATIENCE` fails the comparison."""
    deadline = monotonic() + PATIENCE
    while monotonic() < deadline:
        owed = await board.obligations()
        asked = {each.task for each in owed if each.state == "escalated"}
        idle = all(each.task in asked and each.state != "running" for each in owed)
        if idle and not await board.effects("dispatched") and not (await provider.traffic()).waiting:
            return
        await asyncio.sleep(0.2)


async def check_erasures(cluster: LocalCluster, board: Board, load: Load) -> list[Finding]:
    """Every erasure must end, with its customer in no file of any broker or server, and with the others still there."""
    deadline = monotonic() + PATIENCE
    while pending := [each for each in await board.erasures() if each.live]:
        if monotonic() > deadline:
            return [Finding("erasure pending", f"{load.board}: {each.id} waits for {each.copies}") for each in pending]
        with suppress(ServerFault, Busy):
            await board.compact()
    on_disk = await asyncio.to_thread(lambda: list(disks.search(CUSTOMER, cluster.path)))
    findings = [Finding("not erased", f"{file} has {name}") for file, name in on_disk if name in load.erased]
    left = {name for _, name in on_disk}.intersection(await board.get("visitors", []))
    return findings + [Finding("erased unasked", name) for name in load.kept - left]


async def check_log(folder: Path, board: str, command: str) -> list[Finding]:
    arguments = ["-m", "epochboard.ops.cli", command, "--data", str(folder), "--board", board, "--timeout", "60"]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT,
        env=clean_environment(),
    )  # fmt: skip
    said = (await process.communicate())[0].decode().strip()
    print(f"{board}: {said.splitlines()[0] if said else command}", flush=True)
    return [Finding(command, said)] if process.returncode else []


async def examine(cluster: LocalCluster, load: Load, provider: Provider, spoil: bool) -> tuple[list[Finding], int]:
    """The findings on one board, and how many of its tasks are listed for a person."""
    async with connect(cluster.path, "judge", load.board, timeout=PATIENCE) as board:
        await come_to_rest(board, provider)
        if spoil:
            await sabotage.sabotage(board, load.history, provider)
        lines = [line for line in await provider.ledger() if line.order.startswith(f"{load.board}-")]
        attention = (await board.status()).attention
        for each in attention[:SHOWN]:
            print(f"{load.board}: {each.task} is listed for a person: {each.reason}")
        listed = {each.task for each in attention}
        findings = judge(load.history, await board.scan(), lines, listed)
        # Past the horizon a board remembers only the effects that have a business key, as payments do.
        known = {effect.idempotency_key for effect in await board.effects()}
        kept = [line for line in lines if load.retention is None or line.kind == "payment" or line.reference in known]
        findings += (Finding("ledger", each) for each in await accounts.audit(board, kept))
        findings += await check_erasures(cluster, board, load)
    for command in ("audit", "verify"):
        findings += await check_log(cluster.path, load.board, command)
    return findings, len(listed)


def complaints(cluster: LocalCluster) -> list[Finding]:
    """Faults excuse warnings, but not a bug that a server met and survived."""
    logged = ((server, each) for server in cluster.servers for each in events(server.log.read_text(errors="replace")))
    return [
        Finding("server error", f"{server.name}: {each}")
        for server, each in logged
        if "exception" in each or each["event"] in ("server_failed", "projections_damaged")
    ]


def summarize(loads: Sequence[Load], faults: Sequence[Fault], lines: int, listed: int) -> None:
    histories = [load.history for load in loads]
    tallies: dict[str, Counter[str]] = {
        "faults": Counter(f"{fault.victim} {fault.harm}" for fault in faults),
        "counter turns": Counter(write.outcome for each in histories for write in each.writes),
        "retractions": Counter(s.retraction for each in histories for s in each.stories if s.retraction != "refused"),
        "sagas": Counter(ending for each in histories for ending in each.sagas.values()),
    }
    print()
    for name, tally in tallies.items():
        print(f"{name}: {', '.join(f'{number:,} {what}' for what, number in sorted(tally.items()))}")
    print(f"values checked for staleness: {sum(len(each.sights) for each in histories):,}")
    print(f"compactions: {sum(load.compactions for load in loads):,}")
    print(f"erasures: {sum(len(load.erased) for load in loads):,}")
    print(f"ledger lines: {lines:,}; tasks listed for a person: {listed:,}")


async def chaos(folder: Path, faults: Sequence[Fault], seed: int, spoil: bool) -> list[Finding]:
    async with AsyncExitStack() as stack:
        network = await stack.enter_async_context(aclosing(Network()))
        provider = await stack.enter_async_context(running_service())
        cluster = await stack.enter_async_context(local_cluster(folder, detour=network.detour))
        scene = Scene(cluster, network, await start_workers(cluster, provider, stack), BOARDS)
        await provider.misbehave(*SERVICE_FAULTS)
        loads = [Load(cluster.url("operator", CLIENTS), board, seed, RETENTION.get(board)) for board in BOARDS]
        async with asyncio.TaskGroup() as clients:
            running = [clients.create_task(load.run()) for load in loads]
            if await reached(lambda: all(sabotage.has_material(load.history) for load in loads)):
                findings = await torment(scene, loads, faults)
            else:
                # With nothing done there is nothing to lose or to double, and the judge would find no fault.
                findings = [Finding("no work", "before any fault, a board had no commit, read, retraction or saga")]
            if any(finding.kind in ("no work", "no recovery") for finding in findings):
                for task in running:
                    task.cancel()
                return findings + complaints(cluster)
            for load in loads:
                load.stopping = True
        await provider.misbehave()
        verdicts = await asyncio.gather(*(examine(cluster, load, provider, spoil) for load in loads))
        summarize(loads, faults, len(await provider.ledger()), sum(listed for _, listed in verdicts))
        return [*findings, *(each for found, _ in verdicts for each in found), *complaints(cluster)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="how many: 100")
    parser.add_argument("--seed", type=int, default=1, help="of the faults: 1")
    parser.add_argument("--only", action="append", choices=get_args(Victim), help="strike only these")
    parser.add_argument("--sabotage", action="store_true", help="do real harm at the end, for the judge to find")
    given = parser.parse_args()
    if given.faults < 0:
        parser.error("--faults cannot be negative")
    configure_logs("text", "error")
    logging.getLogger("epochboard.client").setLevel(logging.ERROR)
    folder, began = Path(tempfile.mkdtemp(prefix="epochboard-chaos-")), monotonic()
    print(f"{given.faults} faults, seed {given.seed}, in {folder}", flush=True)
    faults = schedule(given.faults, given.seed, given.only or ())
    findings = uvloop.run(chaos(folder, faults, given.seed, given.sabotage))
    if not findings:
        shutil.rmtree(folder)
        print(f"\nClean, in {monotonic() - began:.0f} s: no commit lost or doubled, no stale read, no effect doubled.")
        return 0
    print(f"\nFAILED, with {len(findings):,} findings. The logs are in {folder}.")
    for kind, number in Counter(finding.kind for finding in findings).items():
        witnesses = [finding.witness for finding in findings if finding.kind == kind]
        print(f"{kind}: {number:,}", *witnesses[:SHOWN], sep="\n  ")
    return 1


if __name__ == "__main__":
    sys.exit(main())
