"""A small HTTP service that takes payments, books flights and hotels, and sends email. It runs as its own process.

It knows nothing of Epochboard and has no idempotency: a request that arrives twice is carried out twice. Its ledger
is the truth about what happened. It listens on loopback, prints its port, and ends when its standard input closes.

    POST /make /undo /find    a Request; these are the calls that faults strike
    POST /cancel              a Request: the service itself withdraws what it made
    POST /faults              a list of Fault, which replaces the last
    POST /release             lets held requests go on
    GET  /ledger /traffic
"""

import random
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import msgspec
from msgspec.structs import replace

from support.ledger import Fault, Line, Operation, Request, Traffic

Answer = tuple[HTTPStatus, Any]
OPERATIONS: dict[str, Operation] = {"/make": "make", "/undo": "undo", "/find": "find"}


class Service:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ledger: list[Line] = []
        self._by_reference: defaultdict[str, list[Line]] = defaultdict(list)
        self._faults: list[Fault] = []
        self._struck: Counter[int] = Counter()
        self._seen: Counter[tuple[str, str, str]] = Counter()
        self._released = threading.Event()
        self._traffic = Traffic()

    def answer(self, method: str, path: str, body: bytes) -> Answer | None:
        """None hangs up."""
        if method == "POST" and path in OPERATIONS:
            return self._serve(OPERATIONS[path], msgspec.json.decode(body, type=Request))
        with self._lock:
            match method, path:
                case "GET", "/ledger":
                    return HTTPStatus.OK, list(self._ledger)
                case "GET", "/traffic":
                    return HTTPStatus.OK, replace(self._traffic)
                case "POST", "/faults":
                    self._faults, self._struck = msgspec.json.decode(body, type=list[Fault]), Counter()
                case "POST", "/release":
                    self._released.set()
                    self._released = threading.Event()
                case "POST", "/cancel":
                    lines = self._by_reference[msgspec.json.decode(body, type=Request).reference]
                    if not lines or lines[-1].act != "made":
                        return HTTPStatus.NOT_FOUND, "nothing stands under that reference"
                    self._write(replace(lines[-1], act="cancelled"))
                case _:
                    return HTTPStatus.NOT_FOUND, f"there is no {method} {path}"
        return HTTPStatus.OK, None

    def _serve(self, operation: Operation, request: Request) -> Answer | None:
        with self._lock:
            fault, released = self._fault(operation, request), self._released
        if fault is None:
            return self._act(operation, request)
        if fault.mishap == "refuse":
            return HTTPStatus.FORBIDDEN, "the service refused"
        answer = self._act(operation, request) if fault.mishap in ("answer_late", "lose_reply") else None
        with self._lock:
            self._traffic.waiting += 1
        released.wait(fault.delay)
        if fault.mishap == "act_late":
            answer = self._act(operation, request)
        with self._lock:
            self._traffic.waiting -= 1
        return None if fault.mishap == "lose_reply" else answer

    def _fault(self, operation: Operation, request: Request) -> Fault | None:
        """An order's nth call of a kind has the same luck in every run, however the orders interleave."""
        call = (operation, request.kind, request.order)
        self._seen[call] += 1
        self._traffic.requests += 1
        taken = 0.0
        for place, fault in enumerate(self._faults):
            wanted = (fault.operation, fault.kind, fault.order)
            if self._struck[place] == fault.times or any(w not in (None, c) for w, c in zip(wanted, call, strict=True)):
                continue
            taken += fault.share
            if random.Random(repr((fault.seed, call, self._seen[call]))).random() < taken:
                self._struck[place] += 1
                self._traffic.faulted += 1
                return fault
        return None

    def _act(self, operation: Operation, request: Request) -> Answer:
        asked = Line(0, "made", request.kind, request.order, request.item, request.cents, request.reference)
        with self._lock:
            lines = self._by_reference[request.reference]
            made = next((line for line in lines if line.act == "made"), None)
            if operation == "find":
                return HTTPStatus.OK, made
            if request.expires is not None and time.time() > request.expires:
                return HTTPStatus.FORBIDDEN, "the request has expired"
            if operation == "make":
                return HTTPStatus.OK, self._write(asked)
            if made is None:
                self._write(replace(asked, act="stray"))
                return HTTPStatus.NOT_FOUND, "nothing was made under that reference"
            if made.kind == "email":
                return HTTPStatus.FORBIDDEN, "an email cannot be unsent"
            if any(line.act in ("undone", "cancelled") for line in lines):
                return HTTPStatus.GONE, "it no longer stands"
            return HTTPStatus.OK, self._write(replace(made, act="undone"))

    def _write(self, line: Line) -> Line:
        line = replace(line, number=len(self._ledger) + 1)
        self._ledger.append(line)
        self._by_reference[line.reference].append(line)
        return line


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


def main() -> None:
    service = Service()

    class Handler(BaseHTTPRequestHandler):
        def respond(self) -> None:
            try:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                answer = service.answer(self.command, self.path, body)
            except (ValueError, msgspec.MsgspecError) as error:
                answer = HTTPStatus.BAD_REQUEST, str(error)
            if answer is not None:
                reply = msgspec.json.encode(answer[1])
                self.send_response(answer[0])
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

        do_GET = do_POST = respond

        def handle(self) -> None:
            # Callers that time out, or are killed, hang up first.
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = _Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
