"""Runs pulsar-lite behind a relay that gives each delivered message a checksum.

The protocol makes it optional and pulsar-lite leaves it out, but real brokers pass on the
producer's, and the Rust client refuses a message without one.
"""

import asyncio
import contextlib
import signal
import struct
import sys

import crc32c

FRONT, BACK = 6650, 6649
CHECKSUM_FOLLOWS = b"\x0e\x01"


def mended(frame: bytes) -> bytes:
    end = 4 + struct.unpack_from(">I", frame)[0]
    # A lookup must lead back to the relay.
    command, payload = frame[:end].replace(b":%d" % BACK, b":%d" % FRONT), frame[end:]
    if payload and not payload.startswith(CHECKSUM_FOLLOWS):
        payload = CHECKSUM_FOLLOWS + struct.pack(">I", crc32c.crc32c(payload)) + payload
    return command + payload


async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter, mend: bool) -> None:
    with contextlib.closing(sink), contextlib.suppress(EOFError, OSError):
        while True:
            frame = await source.readexactly(struct.unpack(">I", await source.readexactly(4))[0])
            frame = mended(frame) if mend else frame
            sink.write(struct.pack(">I", len(frame)) + frame)
            await sink.drain()


async def relay(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    replies, broker = await asyncio.open_connection("127.0.0.1", BACK)
    await asyncio.gather(pass_on(requests, broker, False), pass_on(replies, client, True))


async def main() -> None:
    await asyncio.start_server(relay, "127.0.0.1", FRONT)
    broker = await asyncio.create_subprocess_exec(*sys.argv[1:], "--addr", f"127.0.0.1:{BACK}")
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, broker.terminate)
    await broker.wait()


if __name__ == "__main__":
    asyncio.run(main())
