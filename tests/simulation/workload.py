"""What the scripted agents and the operator do. They tell the judge all that they ask and are told."""

from decimal import Decimal

from msgspec.structs import replace

from epochboard.schemas import acts, commands, queries
from epochboard.schemas.base import Done, Ready
from epochboard.schemas.footprints import Cause, Claim, Reach, Write
from epochboard.schemas.records import Budget, Definition, Hold, Tool
from tests.simulation.clients import code, failed
from tests.simulation.world import TOOLS
from tests.support.core import json

ACCOUNTS = ("bank/a", "bank/b", "bank/c")
SEARCH = Definition("search")


class Turn:
    """Every commit also appends its own id to a journal and counts itself, so a lost or doubled one shows."""

    def __init__(self, client, task=None):
        self.client, self.judge, self.id = client, client.run.judge, client.new_id()
        self.common = {"turn": self.id, "task": task, "known": False}
        self.epoch = 0

    async def ask(self, kind, reply, *arguments, keep=False, **options):
        answer = await self.client.call(kind(*arguments, **options, **self.common), reply, keep=keep)
        if not failed(answer):
            self.common["known"] = True
        return answer

    async def read(self, *keys, prefix=None, **options):
        """The values by key, or None."""
        floor = self.judge.acknowledged
        seen = page = await self.ask(commands.Read, commands.Seen, keys, prefix, **options)
        if not failed(seen) and seen.more:
            page = await self.client.call(_look(keys, prefix, seen.at), queries.Page)
        return None if failed(page) else self.judge.saw(self.client.name, floor, keys, prefix, page)

    async def granted(self):
        answer = await self.client.call(queries.AwaitGrant(self.id, 2.0), Ready)
        return not failed(answer) and answer.ready

    async def commit(self, *writes, **options):
        writes += Write(f"journal/{self.client.agent}", "append", json(self.id)), Write("count", "increment", json(1))
        while True:
            self.judge.commits[self.id] = None
            keep = self.client.kernel.chance(0.5)
            outcome = await self.ask(commands.Commit, commands.Outcome, writes, keep=keep, **options)
            self.judge.committed(self.id, outcome)
            self.epoch = 0 if failed(outcome) else outcome.epoch
            if failed(outcome) or self.epoch or not await self.granted():
                return outcome

    async def __aenter__(self):
        return self

    async def __aexit__(self, error, *_):
        if error is None and not self.epoch:
            await self.client.insist(commands.Abort(turn=self.id))


def _look(keys, prefix, at=None):
    return queries.Get(keys, at) if prefix is None else queries.Scan(prefix, at=at)


def _put(key, value, **options):
    return Write(key, "put", json(value), **options)


def _think(client):
    return client.sleep(client.kernel.random.random() * 0.3)


async def transfer(client):
    """Moves money between accounts that sum to 0, sometimes under an intent, and repairs one conflict."""
    kernel = client.kernel
    source, target = kernel.random.sample(ACCOUNTS, 2)
    async with Turn(client) as tx:
        if kernel.chance(0.35):
            intent = await tx.ask(commands.Intend, commands.Granted, Claim((source, target)))
            if failed(intent) or not (intent.granted or await tx.granted()):
                return
        values = await tx.read(source, target)
        await _think(client)
        for rebases in range(2):
            if values is None:
                return
            moved = ((source, -1), (target, 1))
            outcome = await tx.commit(*(_put(key, values.get(key, 0) + by, rebases=rebases) for key, by in moved))
            if code(outcome) != "StaleGeneration" or failed(await tx.ask(commands.Rebase, Done, outcome.epoch)):
                return
            values = await look(client, (source, target), at=outcome.epoch)


async def look(client, keys=(), prefix=None, at=None):
    judge = client.run.judge
    floor = at or judge.acknowledged
    page = await client.call(_look(keys, prefix, at), queries.Page)
    return None if failed(page) else judge.saw(client.name, floor, keys, prefix, page)


async def glance(client):
    await look(client, prefix="bank/")


async def blind_append(client):
    async with Turn(client) as tx:
        await tx.commit()


async def note(client):
    """Scans, then adds, overwrites, deletes or derives, perhaps in reaction to the latest commit."""
    kernel = client.kernel
    key = f"notes/{kernel.random.randrange(3)}"
    latest = client.run.judge.acknowledged
    cause = Cause(latest) if latest and kernel.chance(0.6) else None
    async with Turn(client) as tx:
        how = kernel.random.choice(({"prefix": "notes/"}, {"prefix": "notes/", "growth": True}, {}, {}))
        keys = () if how else (kernel.random.choice(("summary", "bank/a", "count")),)
        if await tx.read(*keys, allow_stale=kernel.chance(0.5), **how) is None:
            return
        await _think(client)
        writes = _put(key, tx.id), _put(key, 1, ttl=1.0), Write(key, "delete"), _put("summary", 1, origin="derived")
        await tx.commit(kernel.random.choice(writes), cause=cause, max_loops=kernel.random.randrange(2))


async def plan(client):
    async with Turn(client) as tx:
        if not failed(await tx.ask(commands.ListTools, commands.Tools)):
            await (redefine(client) if client.kernel.chance(0.3) else _think(client))
            await tx.commit(planned={SEARCH.name: ""})


async def saga(client):
    """An order that any agent may take up or resume: a model call, a payment, a booking, and a mail on success."""
    kernel = client.kernel
    order = f"order-{kernel.random.randrange(4)}"
    opening = commands.OpenTask(order, budget={"usd": Decimal(25)}, account="shop", lease=2.0)
    opened = await client.call(opening, commands.Opened, keep=True)
    if failed(opened):
        return
    task = commands.Held(order, opened.task.fence)
    how = await _fulfil(client, task)
    await client.insist(commands.CloseTask(task, how))


async def _fulfil(client, task):
    kernel, judge = client.kernel, client.run.judge

    def staged(tool, usd, **options):
        arguments, cost = json({"order": task.id, "usd": usd}), {"usd": Decimal(usd)}
        return commands.Staging(tool, arguments, key=f"{tool}:{task.id}", cost=cost, **options)

    if kernel.chance(0.3):
        hold = await client.call(commands.Reserve(task, {"usd": Decimal(3)}), Hold)
        if not failed(hold):
            judge.spent += 2
            await client.insist(commands.Settle(hold.id, {"usd": Decimal(2)}))
    effects = [staged("pay", 10, resources=("till",) * kernel.chance(0.5)), staged("book", 5, resources=("room",))]
    effects = (*kernel.random.sample(effects, kernel.random.randint(1, 2)), staged("mail", 0, deferred=True))
    async with Turn(client, task) as tx:
        if await tx.read(kernel.random.choice(("bank/c", "notes/0", "prices"))) is None:
            return "suspend"
        outcome = await tx.commit(_put(f"orders/{task.id}", tx.id), effects=effects)
    if failed(outcome) or not outcome.epoch:
        return "rollback" if code(outcome) == "BudgetExceeded" else "suspend"
    for effect in outcome.effects[:-1]:
        result = await client.call(queries.AwaitEffect(effect, 1.5, task), queries.Result)
        if failed(result) or not result.ready:
            return "suspend"
        if result.refusal:
            return "rollback"
        judge.told_done(result.effect)
    return "rollback" if kernel.chance(0.35) else "complete"


async def retract(client):
    if epochs := [each for each in client.run.judge.commits.values() if each][-6:]:
        await client.call(commands.Retract(client.kernel.random.choice(epochs), "it was wrong"), Reach)


async def cancel(client):
    kernel = client.kernel
    await client.call(commands.Cancel(f"order-{kernel.random.randrange(4)}", rollback=kernel.chance(0.7)), Reach)


async def redefine(client):
    await client.call(commands.Register(replace(SEARCH, version=client.new_id())), Tool)


ACTIVITIES = {
    transfer: 5,
    saga: 5,
    note: 3,
    glance: 3,
    blind_append: 2,
    retract: 1.5,
    plan: 1,
    redefine: 1,
    cancel: 0.3,
}


async def agent(client):
    run = client.run
    while not run.calm:
        [activity] = run.kernel.random.choices(list(ACTIVITIES), run.weights)
        await activity(client)
        await client.sleep(run.kernel.random.random() * 0.4)
    await client.call(commands.Goodbye())
    run.kernel.after(0, client.kill)


async def reader(client, until):
    while client.kernel.now < until:
        await client.sleep(0.3)
        await glance(client)
    client.kernel.after(0, client.kill)


async def prepare(client, funds):
    for definition in (*TOOLS, SEARCH):
        await client.insist(commands.Register(definition), Tool)
    await client.insist(acts.Fund("account:shop", {"usd": Decimal(funds)}), Budget)


async def tidy(client):
    """Answers what needs a person, truthfully, until nothing is left. Returns the board's last state."""
    run, kernel = client.run, client.kernel
    while True:
        status = await client.insist(queries.GetStatus(), queries.Status)
        run.unsettled = status
        at_work = any(agent.alive for agent in run.agents) or status.tasks.get("running")
        if not (at_work or status.turns or status.effects or status.obligations or any(run.world.under_way.values())):
            break
        for each in status.attention:
            await _attend(client, each)
        if not at_work and status.effects and (status.tasks.get("suspended") or status.tasks.get("invalidated")):
            for number in range(4):
                await _give_up(client, f"order-{number}")
        await client.sleep(0.5 + kernel.random.random() * 0.4)
    client.timeout = 60
    return await look(client, prefix="")


async def _give_up(client, order):
    opened = await client.insist(commands.OpenTask(order), commands.Opened)
    if not failed(opened):
        await client.insist(commands.CloseTask(commands.Held(order, opened.task.fence), "rollback"))


async def _attend(client, attention):
    world = client.run.world
    if attention.kind == "reconcile":
        result = await client.insist(queries.AwaitEffect(attention.effect, 0), queries.Result)
        key = result.effect.idempotency_key
        if not world.under_way[key] and client.run.quiet:
            await client.insist(acts.Resolve(attention.effect, key in world.deeds, "I looked"))
    elif attention.kind in ("undo", "review"):
        offered = [act for act, _ in attention.commands if attention.kind == "review" or act != "waive"]
        await client.insist(acts.Repair(attention.id, client.kernel.random.choice(offered)))
