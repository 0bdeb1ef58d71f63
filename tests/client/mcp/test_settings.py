"""The proxy's settings file, and how the command refuses to start."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from epochboard.client.errors import InvalidInput
from epochboard.client.mcp.rules import fill, fill_text
from epochboard.ops.cli import proxy_file
from epochboard.ops.cli.failures import WrongUse
from tests.ops.cli.support import run, run_process

GUIDE = (Path(__file__).parents[3] / "docs/guides/mcp.md").read_text()
[SAMPLE] = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
SCHEMAS = {
    "pay": {"properties": {"order": {}, "cents": {}}},
    "refund": {"properties": {"payment": {}}, "required": ["payment"]},
    "find": {"properties": {"order": {}}},
}


def load(tmp_path, data):
    (path := tmp_path / "tools.toml").write_bytes(data.encode() if isinstance(data, str) else data)
    rules = proxy_file.load(path)
    proxy_file.check_against(path, rules, SCHEMAS)
    return rules


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_guides_file_as_editors_save_it(tmp_path, encoding, ending):
    rules = load(tmp_path, SAMPLE.replace("\n", ending).encode(encoding))
    assert (rules["pay"].key, rules["pay"].undo.tool, rules["find"].kind) == ("pay:{args.order}", "refund", "read")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[tool.pay]\nkind = "read"', "Did you mean 'tools'"),
        ('kind = "read"', "belongs under"),
        ("", "names no tool"),
        ("[[tools]]", "single brackets"),
        ('[tools.pay]\nkye = "x"', "'kye' in [tools.pay]. Did you mean 'key'"),
        ('[tools.pay]\nkind = "reads"', "got 'reads'"),
        ("[tools.pya]", "no tool 'pya'"),
        ("[tools.bank.pay]", "goes in quotes"),
        ("[tools.pay]\nkind = \u201cread\u201d", "left double quotation mark"),
        ('[tools.pay]\nkey = "order"', "the same for every call"),
        ('[tools.pay]\nkey = "{order}"', "{args.order}"),
        ('[tools.pay]\nkey = "{args.order"', "lone brace"),
        ('[tools.pay]\nkey = "{args.ordr}"', "Did you mean 'order'"),
        ('[tools.pay]\nresources = "a"', "must be a list"),
        ("[tools.pay]\ntimeout = 0", "timeout in [tools.pay]"),
        ('[tools.pay]\ndid_not_happen = [""]', "empty text"),
        ('[tools.pay]\nundo = "refund"', "must be a table"),
        ('[tools.pay]\nundo = { tool = "refund" }', "needs the argument 'payment'"),
        ('[tools.pay]\nundo = { tool = "refnd" }', "Did you mean 'refund'"),
        ('[tools.pay]\nreconcile = { tool = "find" }', "lacks 'found'"),
        ('[tools.pay]\nreconcile = { tool = "find", found = "result" }', "must only read"),
        ('[tools.find]\nkind = "read"\nkey = "{args.order}"', "takes no 'key'"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, said):
    with pytest.raises(WrongUse, match=re.escape(said)):
        load(tmp_path, text)


def test_a_template_is_filled_once_and_refuses_what_is_absent():
    scope = {"args": {"n": 5.0, "none": None, "text": "{args.n}"}, "result": {"items": [{"id": 7}]}}
    assert fill({"a": ["{result.items.0.id}", "#{args.n} {{x}}"], "b": 1}, scope) == {"a": [7, "#5 {x}"], "b": 1}
    assert fill_text("{args.text}", scope) == "{args.n}"
    for absent in ("{args.none}", "{args.missing}"):
        with pytest.raises(InvalidInput, match="args"):
            fill_text(absent, scope)


async def test_wrong_use(tmp_path):
    assert "-- COMMAND" in (await run("mcp", "--proxy", code=2)).err
    assert "go with --proxy" in (await run("mcp", "--", "server", code=2)).err
    assert "Cannot read" in (await run("mcp", "--proxy", "--config", tmp_path / "none", "--", "server", code=2)).err


async def test_a_server_that_does_not_start_is_named(server, board_name, tmp_path):
    ran = await run_process("mcp", "--url", server.url, "--board", board_name, "--proxy", "--", tmp_path / "absent")
    assert (ran.code, ran.out) == (1, "")
    assert "absent did not start" in ran.err
    assert "Traceback" not in ran.err


def test_without_the_extra_the_rest_works_and_the_error_names_it(server, board_name):
    program = """
import sys
sys.modules["mcp"] = sys.modules["mcp_types"] = None
from epochboard.ops.cli import main
for command in (["put", "k", "1"], ["get", "k"], ["mcp"]):
    try:
        main(command + sys.argv[1:])
    except SystemExit as end:
        print("exit", end.code or 0)
"""
    command = [sys.executable, "-c", program, "--url", server.url, "--board", board_name]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert re.findall(r"exit (\d)", done.stdout) == ["0", "0", "1"]
    assert "pip install '.[mcp]'" in done.stderr
    assert "Traceback" not in done.stderr
