"""A TCP proxy on loopback that can fall silent, hold a request back, or lose an answer."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

Match = Callable[[bytes], bool]


class Link:
    def __init__(self, client: socket.socket, server: socket.socket, is_silent: bool) -> None:
        self.client, self.server, self.is_silent = client, server, is_silent
        self.loses_answer = False
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, target: int) -> None:
        self.target = target
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.links: set[Link] = set()
        self.is_silent = False
        self.holds: Match = lambda _: False
        self.held = 0
        self.released = threading.Event()
        # Given each piece that a client sends, it says whether to cut in place of the answer.
        self.loses_answer_to: Callable[[Link, bytes], bool] = lambda *_: False
        self.answers_lost = 0
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.release()
        for link in list(self.links):
            link.cut()

    def black_hole(self) -> None:
        """Nothing passes, not even the news that one end has closed."""
        self.is_silent = True
        for link in list(self.links):
            link.is_silent = True

    def heal(self) -> None:
        """New connections work. The old stay dead, as behind a firewall that has forgotten them."""
        self.is_silent = False

    def hold(self, matches: Match) -> None:
        self.released, self.held, self.holds = threading.Event(), 0, matches

    def release(self) -> None:
        self.holds = lambda _: False
        self.released.set()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.join, args=[client], daemon=True).start()

    def join(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.socket() as server:
            server.connect(("127.0.0.1", self.target))
            self.links.add(link := Link(client, server, self.is_silent))
            answers = threading.Thread(target=self.pass_answers, args=[link], daemon=True)
            answers.start()
            self.pass_requests(link)
            answers.join()
            self.links.discard(link)

    def pass_requests(self, link: Link) -> None:
        with suppress(OSError):
            while piece := link.client.recv(1 << 18):
                if self.holds(piece):
                    self.held += 1
                    self.released.wait()
                link.loses_answer |= self.loses_answer_to(link, piece)
                if not link.is_silent:
                    link.server.sendall(piece)
        if not link.is_silent:
            link.cut()

    def pass_answers(self, link: Link) -> None:
        with suppress(OSError):
            while piece := link.server.recv(1 << 18):
                if link.loses_answer:
                    self.answers_lost += 1
                    break
                if not link.is_silent:
                    link.client.sendall(piece)
        if not link.is_silent:
            link.cut()


def stores_a_report(piece: bytes) -> bool:
    """Matches the S3 request with which a worker saves a batch's files."""
    line = piece.partition(b"\r\n")[0]
    return line.startswith((b"PUT /", b"POST /")) and b"/reports/" in line.split(b"/", 2)[-1]
