"""What a client in another language is built from: the protocol's page, and the published schema."""

import json
import re
from pathlib import Path

import jsonschema
import msgspec
import nats

from epochboard.ops.cli.commands.schema import json_schema
from epochboard.schemas.calls import CALLS, SERVER_REPLIES
from epochboard.schemas.wire import PROTOCOL

PAGE = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
SCHEMA = msgspec.json.decode(msgspec.json.encode(json_schema("all")))


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def fits(value, schema):
    return jsonschema.Draft202012Validator(schema | {"$defs": SCHEMA["$defs"]}).is_valid(value)


def test_the_page_is_of_this_version_and_its_client_needs_no_package_of_ours():
    assert re.findall(r"^\| (\d+) \|", PAGE, re.MULTILINE) == [str(each + 1) for each in range(PROTOCOL)]
    assert set(re.findall(r'"protocol": (\d+)', PAGE)) == {str(PROTOCOL)}
    assert not re.search(r"(import|from) epochboard", PAGE)


def test_its_envelopes_fit_the_schema():
    request, response = map(json.loads, blocks("json")[:2])
    assert fits(request, {"$ref": "#/$defs/Request"}) and fits(response, {"$ref": "#/$defs/Response"})
    assert not fits(request, {"$ref": "#/$defs/Response"})
    assert set(SCHEMA["x-calls"]) == {call.__name__ for call in (*CALLS, *SERVER_REPLIES)}


def test_the_schema_says_what_fields_mean_inherited_ones_too():
    def said(shape, field):
        return SCHEMA["$defs"][shape]["properties"][field].get("description", "")

    assert "rebased" in said("Write", "rebases") and "there is more" in said("Page", "last")
    assert "TurnExpired" in said("Commit", "known") and not said("Write", "key")


async def test_a_real_servers_replies_fit_the_schema_of_their_calls(server, board_name):
    page = {"nats": nats}
    exec(blocks("python")[0], page)
    client = page["Client"]()
    await client.open(server.url, board_name, "raw")
    calls = {
        "Commit": {"turn": "one", "writes": [{"key": "k", "kind": "put", "value": {"a": [1]}}]},
        "OpenTask": {"id": "task", "budget": {"usd": "1.50"}},
        "Get": {"keys": ["k"]},
        "KeyHistory": {"key": "k"},
        "ListTasks": {},
        "Explain": {"task": "task"},
        "Tail": {},
        "GetStatus": {},
        "Export": {},
    }
    async with client.nats:
        for name, fields in calls.items():
            described, reply = SCHEMA["x-calls"][name], await client.call(name, **fields)
            assert fits({"type": name} | fields, described["call"]) and fits(reply, described["reply"]), name
            assert not fits({"ready": True}, described["reply"]), name
