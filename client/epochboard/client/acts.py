"""The commands that approve, repair and configure, made from a caller's arguments. No I/O.

Only the arguments are checked here. The server decides who may do which.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from epochboard.client import values
from epochboard.client.errors import InvalidInput
from epochboard.client.tools.definition import AnyTool, identify
from epochboard.client.values import check_count, check_key, check_prefix, check_text, encode
from epochboard.schemas import admin, commands
from epochboard.schemas.footprints import Reach
from epochboard.schemas.repairs import RepairAct

A = TypeVar("A", bound=commands.Act)


def retract(epoch: int, reason: str, dry_run: bool, expect: Reach | str | None) -> commands.Retract:
    return commands.Retract(check_count(epoch, "An epoch", 1), _why(reason), dry_run, _digest(expect))


def forget(key: str | None, prefix: str | None, reason: str, dry_run: bool, expect: Reach | str | None) -> admin.Forget:
    if (key is None) == (prefix is None):
        raise InvalidInput("forget takes either a key or a prefix.")
    key, prefix = None if key is None else check_key(key), None if prefix is None else check_prefix(prefix)
    return admin.Forget(key, prefix, _why(reason), dry_run, _digest(expect))


def erase(
    subject: str | None, key: str | None, prefix: str | None, reason: str, dry_run: bool, expect: Reach | str | None
) -> admin.Erase:
    named = [each for each in (subject, key, prefix) if each is not None]
    if len(named) != 1:
        raise InvalidInput("erase takes one of a subject, a key or a prefix.")
    check_key(named[0], "subject, key or prefix to erase")
    return admin.Erase(subject, key, prefix, _why(reason), dry_run, _digest(expect))


def cancel(task: str, rollback: bool, reason: str, dry_run: bool, expect: Reach | str | int | None) -> commands.Cancel:
    digest, version = (_digest(expect), 0) if isinstance(expect, Reach | str) else ("", _version(expect))
    return commands.Cancel(check_key(task, "task's id"), rollback, _why(reason), dry_run, digest, version)


def invalidate(effect: str, reason: str, dry_run: bool, expect: Reach | str | None) -> commands.Invalidate:
    return commands.Invalidate(check_key(effect, "name of an effect"), _why(reason), dry_run, _digest(expect))


def decide(id: str, approved: bool, reason: str, expect: int | None) -> admin.Decide:
    return admin.Decide(check_key(id, "name of an approval"), approved, _why(reason), _version(expect))


def resolve(effect: str, happened: bool, result: Any, reason: str, expect: int | None) -> admin.Resolve:
    if not isinstance(happened, bool):
        raise InvalidInput(f"happened is True or False; got {type(happened).__name__}.")
    effect = check_key(effect, "name of an effect")
    return admin.Resolve(effect, happened, _why(reason), encode(result, "result"), _version(expect))


def repair(id: str, how: RepairAct, reason: str, expect: int | None) -> admin.Repair:
    return admin.Repair(check_key(id, "name"), how, _why(reason), _version(expect))


def drop_cursor(name: str, reason: str) -> commands.DropCursor:
    return commands.DropCursor(check_key(name, "cursor"), _why(reason))


def pause(paused: bool, tool: AnyTool | None, reason: str) -> admin.Pause:
    return admin.Pause(paused, "" if tool is None else identify(tool)[0], _why(reason))


def configure(settings: dict[str, Any], reason: str) -> admin.Configure:
    settings = settings | {name: "none" for name in admin.MAY_BE_NONE if settings.get(name, 0) is None}
    try:
        patch = msgspec.json.decode(encode(settings, "settings"), type=admin.SettingsPatch)
    except msgspec.ValidationError as error:
        names = ", ".join(admin.SettingsPatch.__struct_fields__)
        raise InvalidInput(f"Bad setting: {error}. The settings are {names}.") from None
    return admin.Configure(patch, _why(reason))


def fund(account: str, limits: Mapping[str, values.Amount], reason: str) -> admin.Fund:
    id = f"account:{values.check_name(account, 'an account')}"
    return admin.Fund(id, values.check_amounts(limits), _why(reason))


def on_behalf(act: A, by: str | None) -> A:
    return act if by is None else msgspec.structs.replace(act, by=check_key(by, "person's name in by"))


def _digest(expect: Reach | str | None) -> str:
    if not isinstance(expect, Reach | str | None):
        raise InvalidInput(f"expect is a dry run's reach, or its digest; got {type(expect).__name__}.")
    return expect.digest if isinstance(expect, Reach) else expect or ""


def _version(expect: int | None) -> int:
    return 0 if expect is None else check_count(expect, "expect, a version,", 1)


def _why(reason: str) -> str:
    return check_text(reason, "reason")
