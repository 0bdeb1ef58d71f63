"""Turns that were made on a device, and come late.

Their reads are logged when they arrive. What nobody else has changed since the copy was made counts as read now, and
anything else as read then, so the ordinary rules judge them. The board cannot see what a device really read, so for
taint and forgetting it has read its whole checkout.
"""

from msgspec.structs import replace

from epochboard.schemas import checkouts, limits
from epochboard.schemas.base import Done
from epochboard.schemas.commands import Commit
from epochboard.schemas.events import WasRead
from epochboard.schemas.footprints import ADDITIONS, BASES, ChangeKind, Mark, Tentative
from epochboard.schemas.records import Checkout
from epochboard.schemas.refusals import invalid, refuse
from epochboard.server.core.authority import grants
from epochboard.server.core.authority.ownership import enter, forgotten
from epochboard.server.core.keys import lookups
from epochboard.server.core.keys.staleness import provenance
from epochboard.server.core.model.decision import Decision, Work
from epochboard.server.core.model.state import State, writer_of_checkout
from epochboard.server.core.turns.checkouts import last_erased, own, readable_parts
from epochboard.server.core.turns.reads import check_room

_RETRACTS: frozenset[ChangeKind] = frozenset({"retract"})


def _judging(d: Decision, tentative: Tentative) -> Checkout:
    """The checkout, if this turn of it may be decided."""
    checkout = own(d, tentative.checkout)
    if checkout is not None and tentative.number <= checkout.applied:
        raise invalid("This turn has been decided before. The file is a copy, or was put back from a backup.")
    if (
        checkout is None
        or not checkout.live
        or checkout.lapsed
        or not checkout.oldest <= tentative.since <= checkout.renewed
    ):
        raise refuse("TurnExpired", "The board no longer knows what changed since this turn's copy. Do it again.")
    if checkout.forgot > tentative.since:
        raise forgotten("This turn's checkout held")
    return checkout


def applied(d: Decision, c: Commit, tentative: Tentative) -> Checkout:
    """The checkout as this commit will leave it."""
    checkout = _judging(d, tentative)
    limits.check_name(tentative.token, "a tentative turn")
    if c.task is not None or not c.known or not all(write.key.startswith(checkout.prefixes) for write in c.writes):
        raise invalid("A tentative turn is opened by `Reread`, is in no task, and writes only its checkout's prefixes.")
    if c.subject and last_erased(d, [c.subject]) > tentative.since:
        raise forgotten("This turn's copy was made before its subject was erased, and it may hold")
    return replace(checkout, applied=tentative.number, token=tentative.token)


def _others_changed(state: State, key: str, tentative: Tentative) -> bool:
    cell = state.cells.get(key)
    if cell is None or cell.epoch <= tentative.since:
        return False
    return cell.writer != writer_of_checkout(tentative.checkout) or cell.foreign > tentative.since


def reread(d: Decision, c: checkouts.Reread) -> Done:
    turn, task = enter(d, c)
    state, tentative, at = d.state, c.tentative, d.next_epoch
    checkout = _judging(d, tentative)
    if task is not None or (turn is not None and turn.marks):
        raise invalid("A tentative turn is in no task, and reads once.")
    check_room(turn, len(c.keys) + len(c.prefixes))
    whole, marks, keys = _taint(d, checkout, tentative.since), [], list(c.keys)
    for key, growth in c.keys.items():
        grants.need_read(d, None, key)
        marks.append(Mark(key, tentative.since if _others_changed(state, key, tentative) else at, "key", growth))
    for prefix, growth in c.prefixes.items():
        for part in grants.readable(d, None, prefix):
            keys += (under := list(state.under(part)))
            changed = any(_others_changed(state, key, tentative) for key in under)
            marks.append(Mark(part, tentative.since if changed else at, "prefix", growth))
    for key in c.puts:
        grants.need_write(d, None, key)
    since = tentative.since if any(_others_changed(state, key, tentative) for key in c.puts) else 0
    changed_keys = [key for key in keys if _others_changed(state, key, tentative)]
    retracted = d.survey(_retraction_behind(d, changed_keys, tentative.since))
    taint, rests_on, stale = provenance(state, keys)
    read = WasRead(d.caller.agent, c.turn, d.caller.session, tuple(marks), d.caller.seq, "", whole or taint, rests_on)
    return Done(d.emit(replace(read, stale=bool(stale), since=since, retracted=retracted)))


def _retraction_behind(d: Decision, keys: list[str], since: int) -> Work[int]:
    """The epoch of one that took a commit that these keys' values were made of at `since`, or 0."""
    history = d.history
    for key in keys:
        last = history.last_standing(key, since, BASES | ADDITIONS, since)
        if last is not None and (at := history.retracted_at(last.epoch)):
            return at
        # An earlier item or increment counts too. A long list is read only if a retraction has changed it.
        if last is not None and last.written.kind in ADDITIONS and history.next_change(key, since, _RETRACTS):
            base = history.last_standing(key, since, BASES, since)
            for change in history.standing(key, (base.epoch, base.index - 1) if base else (0, 0), since):
                if at := history.retracted_at(change.epoch):
                    return at
                yield
        yield
    return 0


def _taint(d: Decision, checkout: Checkout, since: int) -> str:
    """Of anything that its copy held. The turns of one sync share one look."""
    if d.copy_taint[:2] != (checkout.id, since):
        d.survey(_look_for_taint(d, checkout, since))
    return d.copy_taint[2]


def _look_for_taint(d: Decision, checkout: Checkout, since: int) -> Work[None]:
    found, keys = "", [key for part in readable_parts(d, checkout.prefixes) for key in d.state.under(part)]
    for count, key in enumerate(keys):
        if (cell := d.state.cells.get(key)) is not None and cell.epoch <= since:
            found = cell.taint
        elif cell is not None and (version := lookups.past_version(d, key, since)) and version.tainted:
            found = f"the entry {key!r}, as its checkout had it"
        if found:
            break
        if count % 50 == 0 or (cell is not None and cell.epoch > since):
            yield
    d.copy_taint = checkout.id, since, found
