"""Holds a board's account of its effects against the service's own ledger. Meant for a board that is at rest."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from epochboard.client import Board, Effect
from support.ledger import Line

ACTS: dict[str, list[list[str]]] = {
    "waiting": [[]],
    "dropped": [[]],
    "failed": [[]],
    "done": [["made"]],
    "undone": [["made", "undone"]],
    "invalidated": [["made", "cancelled"]],
    "dispatched": [[], ["made"]],
    "unknown": [[], ["made"]],
    "undoing": [["made"], ["made", "undone"]],
}
"""What the ledger may show of an effect in each state. Where there is a choice, a person must have been asked."""


def standing(ledger: Sequence[Line]) -> list[Line]:
    """What was made, and neither undone nor cancelled."""
    lines: defaultdict[str, list[Line]] = defaultdict(list)
    for line in ledger:
        if line.act == "made":
            lines[line.reference].append(line)
        elif line.act != "stray":
            del lines[line.reference][:1]
    return sorted((line for each in lines.values() for line in each), key=lambda line: line.number)


def repeats(ledger: Sequence[Line]) -> list[Line]:
    """What was made while the same thing already stood for the same order."""
    stood: Counter[tuple[str, str, str]] = Counter()
    found = []
    for line in ledger:
        thing = (line.order, line.kind, line.item)
        if line.act == "made" and stood[thing]:
            found.append(line)
        stood[thing] += {"made": 1, "stray": 0}.get(line.act, -1)
    return found


def discrepancies(effects: Sequence[Effect], listed: Collection[str], ledger: Sequence[Line]) -> Iterator[str]:
    """`listed` holds the tasks that are listed for a person."""
    for line in repeats(ledger):
        yield f"{line.order}: its {line.kind} was made twice"
    yield from _out_of_order(ledger)
    shown: defaultdict[str, list[Line]] = defaultdict(list)
    for line in ledger:
        shown[line.reference].append(line)
    for effect in effects:
        lines = shown.pop(effect.idempotency_key, [])
        acts, name = [line.act for line in lines], f"{effect.task}: {effect.id} ({effect.tool})"
        recorded = (effect.tool, effect.args["order"], effect.args.get("item", ""), effect.args.get("cents", 0))
        if acts not in ACTS[effect.state]:
            yield f"{name} is {effect.state}, but the ledger shows {', '.join(acts) or 'nothing'}"
        elif len(ACTS[effect.state]) > 1 and effect.task not in listed:
            yield f"{name} is {effect.state}, and nobody has been asked"
        elif lines and recorded != (lines[0].kind, lines[0].order, lines[0].item, lines[0].cents):
            yield f"{name} has other arguments than {lines[0].receipt}"
        elif effect.state == "done" and effect.result != lines[0].receipt:
            yield f"{name} has another result than {lines[0].receipt}"
    for line, *_ in shown.values():
        yield f"{line.order}: {line.receipt} has no record on the board"


def _out_of_order(ledger: Sequence[Line]) -> Iterator[str]:
    """An order's steps each depend on the last, so they are undone from last to first."""
    undoable: defaultdict[str, list[str]] = defaultdict(list)
    for line in ledger:
        stack = undoable[line.order]
        if line.act == "made":
            if line.kind != "email":
                stack.append(line.reference)
        elif line.reference not in stack:
            yield f"{line.order}: its {line.kind} was undone before it was made"
        else:
            if line.act == "undone" and stack[-1] != line.reference:
                yield f"{line.order}: its {line.kind} was undone ahead of a later step"
            stack.remove(line.reference)


async def listed_tasks(board: Board) -> set[str]:
    return {each.task for each in (await board.status()).attention}


async def audit(board: Board, ledger: Sequence[Line]) -> list[str]:
    """Empty if the board's account equals the ledger."""
    return list(discrepancies(await board.effects(), await listed_tasks(board), ledger))
