import asyncio
import json
import os
import signal
import traceback
from urllib.parse import urlsplit

import pytest

from epochboard.dialing.dialer import offer_messages
from epochboard.server.errors import BrokerUnreachable, BrokerUnsuitable
from epochboard.server.transport.channel import CommandChannel, open_connection
from epochboard.server.transport.framing import GuardedParser
from tests.server.broker.support import connected, eventually

SUBJECT, INBOX = "epochboard.request.main.operator.ada", "epochboard.inbox.main.operator.ada.c"
MALFORMED = [
    b"PUB %s \xff\xfe 1\r\nx\r\n" % SUBJECT.encode(),
    b"PUB %s a\x0cb 1\r\nx\r\n" % SUBJECT.encode(),
    b"PUB %s a\x0bb\x00 1\r\nx\r\n" % SUBJECT.encode(),
    b"PUB %s\x0cb reply 1\r\nx\r\n" % SUBJECT.encode(),
    b"HPUB %s reply 4 5\r\nNATSx\r\n" % SUBJECT.encode(),
    b"HPUB %s reply 8 8\r\nNATS/1.0\r\n" % SUBJECT.encode(),
]


async def resend_until_heard(url, heard):
    async with connected(url) as nc, asyncio.timeout(30):
        while not heard:
            await nc.tell(SUBJECT, b"hello", reply=INBOX)
            await nc.flush()


async def test_errors_name_the_cause_and_no_credential(broker, unused_port):
    port, secret = urlsplit(broker.writer_url).port, "hunter" + "2"
    for url, cause, patience in [
        (f"nats://writer:{secret}@127.0.0.1:{port}", "refused the URL's user", 30),
        (f"tls://writer:{secret}@127.0.0.1:{port}", "TLS", 30),
        (f"nats://writer:{secret}@127.0.0.1:{unused_port}", "No broker answers", 0.1),
        (f"nats://writer:{secret}/@127.0.0.1:{port}", "malformed", 30),
        (f"http://writer:{secret}@127.0.0.1:{port}", "malformed", 30),
    ]:
        with pytest.raises(BrokerUnreachable, match=cause) as caught:
            await open_connection(url, name="test", patience=patience)
        assert secret not in "".join(traceback.format_exception(caught.value))


async def test_telling_a_socket_that_has_just_been_reset_says_no(broker):
    async with connected(broker.writer_url) as nc:
        nc._transport._io_writer.transport.abort()
        assert nc.is_connected
        assert not await nc.tell("epochboard.peers.x", b"hello")


async def test_any_of_several_urls_will_do(broker, unused_port):
    async with connected(f"127.0.0.1:{unused_port}, {broker.writer_url}") as nc:
        assert nc.is_connected


async def test_an_old_broker_is_refused_by_its_version():
    async def old_broker(reader, writer):
        writer.write(b'INFO {"version": "2.10.22"}\r\n')
        await reader.read()
        writer.close()

    async with await asyncio.start_server(old_broker, "127.0.0.1", 0) as server:
        with pytest.raises(BrokerUnsuitable, match=r"2\.10\.22"):
            await open_connection(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", name="test")


async def test_an_error_from_the_broker_does_not_close_the_connection_for_good(writer):
    await writer.publish("epochboard.peers.x", bytes(writer.max_payload), headers={"counted": "too"})
    await eventually(lambda: writer.stats["reconnects"] == 1 and writer.is_connected)


async def test_malformed_messages_are_dropped_and_their_neighbours_arrive(broker):
    heard, url = [], urlsplit(broker.operator_url)
    async with CommandChannel(broker.responder_url, lambda *request: heard.append(request)) as channel:
        _, raw = await asyncio.open_connection(url.hostname, url.port)
        login = {"user": url.username, "pass": url.password, "headers": True, "verbose": False}
        raw.write(b"CONNECT %s\r\n" % json.dumps(login).encode())
        for index, message in enumerate(MALFORMED):
            raw.write(message + f"PUB {SUBJECT} {INBOX} 1\r\n{index}\r\n".encode())
        await eventually(lambda: len(heard) >= len(MALFORMED))
        raw.close()
        assert heard == [(SUBJECT, INBOX, b"%d" % index) for index in range(len(MALFORMED))]
        assert channel._connection.stats["reconnects"] == 0


async def test_framing_does_not_depend_on_where_reads_end():
    class Receiver(list):
        dropped = 0

        async def receive(self, *message):
            self.append(message)

        async def _process_ping(self):
            self.append("ping")

    wire = b"MSG a 1 r 6\r\nPING\r\n\r\nPING\r\nMSG a 1 \xff 0\r\n\r\nHMSG b 2  12 13\r\nNATS/1.0\r\n\r\nx\r\n"
    for size in range(1, len(wire) + 1):
        parser = GuardedParser(heard := Receiver())
        for start in range(0, len(wire), size):
            await parser.parse(wire[start : start + size])
        assert heard == [(1, "a", "r", b"", b"PING\r\n"), "ping", (2, "b", "", b"NATS/1.0\r\n\r\n", b"x")]
        assert heard.dropped == 1


def test_only_whole_messages_pass_the_read_loop_and_it_gets_all_the_rest():
    messages = [b"MSG a 1 13\r\nMSG b 1 0\r\n\r\n\r\n", b"MSG c 1 r 0\r\n\r\n"]
    for follows in (b"PING\r\n", b"MSG declined 1 0\r\n\r\n", b"MSG d 1 -2\r\n", b"MSG \n", b"MSG 0\r\n\r\n"):
        wire = b"".join([*messages, follows, *messages])
        for size in range(len(wire) + 1):
            heard = []
            rest = offer_messages(wire[:size], lambda *m, heard=heard: m[1] != b"declined" and not heard.append(m))
            whole = sum(size >= len(b"".join(messages[:count])) for count in (1, 2))
            assert heard == [(b"1", b"a", b"", b"MSG b 1 0\r\n\r\n"), (b"1", b"c", b"r", b"")][:whole]
            assert b"".join(messages[:whole]) + rest == wire[:size]


async def test_requests_keep_their_order_whether_or_not_they_need_a_task(broker):
    heard, other = [], SUBJECT + "x"

    def hear(subject, _reply, data):
        heard.append((subject, data, asyncio.current_task() is not None))

    async with (
        CommandChannel(broker.responder_url, hear, needs_no_task=lambda subject, _: subject == SUBJECT),
        await open_connection(broker.operator_url, name="sender") as nc,
    ):
        await nc.tell(SUBJECT, b"alone", reply=INBOX)
        await eventually(lambda: heard)
        assert heard.pop() == (SUBJECT, b"alone", False)

        sent = [(SUBJECT if n % 3 else other, b"%d" % n + bytes(100_000 if n % 50 == 7 else 0)) for n in range(300)]
        for subject, data in sent:
            await nc.tell(subject, data, reply=INBOX)
            await asyncio.sleep(0)
        await eventually(lambda: len(heard) == len(sent))
    assert [(subject, data) for subject, data, _ in heard] == sent
    assert all(in_task for subject, _, in_task in heard if subject == other)


async def test_messages_that_leave_together_all_arrive_in_order(broker):
    heard, sent = [], [b"a", b"b", bytes(100_000), b"c"]
    async with (
        CommandChannel(broker.responder_url, lambda *_: None) as channel,
        await open_connection(broker.operator_url, name="listener") as nc,
    ):
        await nc.listen(INBOX, lambda *message: heard.append(message[-1]))
        await nc.round_trip()
        with channel.together():
            for data in sent:
                assert await channel.send(INBOX, data)
        await eventually(lambda: heard == sent)


async def test_a_failing_handler_does_not_end_the_channel(broker):
    heard = []

    def handle(*request):
        heard.append(request)
        raise KeyError

    async with CommandChannel(broker.responder_url, handle), connected(broker.operator_url) as nc:
        for _ in range(2):
            await nc.publish(SUBJECT, b"", INBOX)
        await eventually(lambda: len(heard) == 2)


async def test_a_silently_dead_connection_is_replaced(broker):
    heard = []
    async with CommandChannel(broker.responder_url, lambda *r: heard.append(r), probe_interval=0.05) as channel:
        dead = channel._connection
        dead._reading_task.cancel()
        await resend_until_heard(broker.operator_url, heard)
        assert dead.is_closed


async def test_the_channel_rides_out_a_restart_and_send_never_raises(broker):
    heard = []
    async with CommandChannel(broker.responder_url, lambda *request: heard.append(request)) as channel:
        assert await channel.send(INBOX, bytes(channel.max_payload))
        assert not await channel.send(INBOX, bytes(channel.max_payload + 1))
        for subject in ("epochboard.log.main", "", f"{INBOX} x", INBOX + "x" * 5000):
            assert not await channel.send(subject, b"")
        os.kill(broker.pid, signal.SIGKILL)
        await eventually(lambda: not channel.is_connected)
        assert not await channel.send(INBOX, b"lost")
        await resend_until_heard(broker.operator_url, heard)
