"""Usage: relay.py SERVER_URL SECONDS

Stands before a server, and delays each request that has no body. It prints its own URL, and then for
each line of input the requests and the bytes of replies so far. The kernel passes the replies on, so
that the relay takes little of the cores which it shares with the contestants.
"""

import contextlib
import fcntl
import os
import socket
import sys
import threading
import time
import urllib.parse

STEP_BYTES = 1 << 20

requests: list[int] = []
replies: list[int] = []


def pass_requests(client: socket.socket, server: socket.socket, delay: float) -> None:
    with contextlib.suppress(OSError):
        while request := client.recv(1 << 16):
            requests.append(request.count(b"\r\n\r\n"))
            time.sleep(delay)
            server.sendall(request)
    with contextlib.suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)


def serve(client: socket.socket, target: str, delay: float) -> None:
    address, (pipe_out, pipe_in) = urllib.parse.urlsplit(target), os.pipe()
    with client, socket.create_connection((address.hostname, address.port or 80)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=pass_requests, args=[client, server, delay], daemon=True).start()
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe_in, fcntl.F_SETPIPE_SZ, STEP_BYTES)
        with contextlib.suppress(OSError):
            while left := os.splice(server.fileno(), pipe_in, STEP_BYTES):
                replies.append(left)
                while left:
                    left -= os.splice(pipe_out, client.fileno(), left)
            client.shutdown(socket.SHUT_RDWR)
    os.close(pipe_in)
    os.close(pipe_out)


def accept(listener: socket.socket, target: str, delay: float) -> None:
    while True:
        client, _ = listener.accept()
        threading.Thread(target=serve, args=[client, target, delay], daemon=True).start()


def main(target: str, delay: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=256)
    threading.Thread(target=accept, args=[listener, target, float(delay)], daemon=True).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    for _ in sys.stdin:
        print(sum(requests), sum(replies), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
