"""Servers on loopback for the tests of URLs. tests/conftest.py makes fixtures of them."""

import collections
import email.utils
import hashlib
import http.client
import http.server
import io
import itertools
import re
import select
import ssl
import sys
import threading
import time
import urllib.parse
from pathlib import Path

STEP_BYTES = 1 << 20


class Request(collections.namedtuple("Request", "method path range")):
    """What a server was asked. It also has `headers` and `time`, which take no part in equality."""


class Bucket:
    """A new bucket on the S3 server, reached through boto3, which shares no code with us."""

    def __init__(self, client, name):
        self.client, self.name, self.url = client, name, f"s3://{name}"
        client.create_bucket(Bucket=name)
        # MinIO lists the uploads of other buckets too.
        self.foreign_uploads = self._uploads()

    def put(self, key, data):
        """Stores bytes or a local file, and gives the URL."""
        body = data if isinstance(data, bytes) else Path(data).read_bytes()
        self.client.put_object(Bucket=self.name, Key=key, Body=body)
        return f"{self.url}/{key}"

    def put_folder(self, key, folder):
        """Stores every file below a local folder, and gives the URL."""
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{key}/{path.relative_to(folder)}", path)
        return f"{self.url}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def remove(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def unfinished_uploads(self):
        return [
            key for upload, key in self._uploads().items() if upload not in self.foreign_uploads
        ]

    def _uploads(self):
        found = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        return {upload["UploadId"]: upload["Key"] for upload in found}


class Server(http.server.ThreadingHTTPServer):
    """Serves on threads for the length of a `with` block, and misbehaves when told to.

    `delay` is the seconds added to each request. `rule(request)` gives each one's fate:

    - None: it is served.
    - A number: it is refused with that status.
    - What `whole` gives: that is the reply.
    - "hang up": the connection is closed without a reply.
    - "cut": it is served, but the connection is closed halfway through the body.
    - "stall": there is no reply until the server stops or `release` is called.
    - "stall midway": the same, after half of the body.

    `requests` lists what was asked, and `sent` counts the bytes of the bodies of the replies.
    With `tls`, an `ssl.SSLContext`, it speaks HTTPS.
    """

    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.delay, self.rule = 0.0, lambda request: None
        self.requests, self.sent = [], 0
        self.lock, self.released = threading.Lock(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self.shutdown()
        self.server_close()

    def release(self):
        self.released.set()

    def reset_counts(self):
        self.requests, self.sent = [], 0

    def be_flaky(self, fates=(503, None, "cut", None, "hang up", None, 429, None, None)):
        """Gives the requests these fates in turn, over and over."""
        turns = itertools.cycle(fates)
        self.rule = lambda request: next(turns)

    def handle_error(self, request, client_address):
        # A client that has what it wants, or has given up, just leaves.
        if not isinstance(sys.exc_info()[1], ConnectionError | ssl.SSLError):
            super().handle_error(request, client_address)

    def answer(self, handler, body):
        """The status, the headers, the length of the body and a function that reads it."""
        raise NotImplementedError


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None

    def serve(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers.get("Range"))
        request.headers, request.time = self.headers, time.monotonic()
        with server.lock:
            server.requests.append(request)
            fate = server.rule(request)
        time.sleep(server.delay)
        if fate == "stall":
            server.released.wait()
        if fate in ("stall", "hang up"):
            self.close_connection = True
        elif isinstance(fate, int):
            self.reply(*whole(fate, b"<Error><Code>Injected</Code></Error>"), fate=None)
        elif isinstance(fate, tuple):
            self.reply(*fate, fate=None)
        else:
            self.reply(*server.answer(self, body), fate=fate)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def reply(self, status, headers, length, read, fate):
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", length)]:
            self.send_header(name, value)
        self.end_headers()
        left = 0 if self.command == "HEAD" else length // 2 if fate else length
        while left and (step := read(min(left, STEP_BYTES))):
            with self.server.lock:
                self.server.sent += len(step)
            self.wfile.write(step)
            left -= len(step)
        if fate == "stall midway":
            self.server.released.wait()
        self.close_connection |= bool(fate or left)

    def finish(self):
        if self.upstream:
            self.upstream.close()
        super().finish()

    def log_message(self, *_):
        pass


def whole(status, body, headers=()):
    return status, headers, len(body), io.BytesIO(body).read


def file_reply(handler, data, headers=(), has_etag=True, has_ranges=True):
    """The reply to a request for a file that holds `data`, heeding If-Match and Range."""
    headers = list(headers)
    if has_etag:
        if handler.headers.get("If-Match", etag_of(data)) != etag_of(data):
            return whole(412, b"")
        headers.append(("ETag", etag_of(data)))
    asked = re.fullmatch(r"bytes=(\d+)-(\d*)", handler.headers.get("Range", ""))
    if not asked or not has_ranges:
        return whole(200, data, headers)
    first, last = int(asked[1]), min(int(asked[2] or len(data)), len(data) - 1)
    if first > last:
        return whole(416, b"")
    headers.append(("Content-Range", f"bytes {first}-{last}/{len(data)}"))
    return whole(206, data[first : last + 1], headers)


def etag_of(data):
    return f'"{hashlib.sha1(data).hexdigest()}"'


class Relay(Server):
    """Stands before another server. `options` are the storage options that go through it."""

    def __init__(self, target):
        super().__init__()
        self.target = urllib.parse.urlsplit(target).netloc
        self.options = {"endpoint_url": self.url}

    def answer(self, handler, body):
        # A connection that has something to read before it is asked was closed for being idle.
        link = handler.upstream and handler.upstream.sock
        if link and select.select([link], [], [], 0)[0]:
            handler.upstream.close()
        handler.upstream = handler.upstream or http.client.HTTPConnection(self.target)
        # The Host header stays as it came, since the signature covers it.
        headers = {name: value for name, value in handler.headers.items() if name != "Expect"}
        handler.upstream.request(handler.command, handler.path, body or None, headers)
        reply = handler.upstream.getresponse()
        framing = ("connection", "content-length", "transfer-encoding")
        headers = [pair for pair in reply.getheaders() if pair[0].lower() not in framing]
        if reply.length:
            return reply.status, headers, reply.length, reply.read
        status, headers, length, read = whole(reply.status, reply.read(), headers)
        return status, headers, int(reply.getheader("Content-Length", length)), read


class WebServer(Server):
    """Serves the files in `folder`. Some real servers lack ranges or ETags, and so can this."""

    def __init__(self, folder, tls=None):
        super().__init__(tls)
        self.folder, self.has_ranges, self.has_etags = Path(folder), True, True

    def answer(self, handler, body):
        path = self.folder / urllib.parse.unquote(urllib.parse.urlsplit(handler.path).path[1:])
        if ".." in path.parts or not path.is_file():
            return whole(404, b"<html>Not found</html>")
        data = path.read_bytes()
        headers = [("Last-Modified", email.utils.formatdate(path.stat().st_mtime, usegmt=True))]
        return file_reply(handler, data, headers, self.has_etags, self.has_ranges)
