"""The S3 server that tests/with-local-s3 has started, at a chosen distance."""

import json
import os
import subprocess
import sys
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3

RELAY = Path(__file__).parent.parent / "tests/storage_tools.py"


def server() -> str:
    if "STRIDEWISE_LOCAL_S3" not in os.environ:
        sys.exit("the group Streaming needs a server: tests/with-local-s3 python -m benchmarks")
    return os.environ["STRIDEWISE_LOCAL_S3"]


class Bucket:
    """A new bucket, which anyone may read."""

    def __init__(self) -> None:
        self.name = f"bench-{uuid.uuid4().hex}"
        self._client: Any = boto3.client("s3", endpoint_url=server())
        self._client.create_bucket(Bucket=self.name)
        objects = f"arn:aws:s3:::{self.name}/*"
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": objects}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self._client.put_bucket_policy(Bucket=self.name, Policy=policy)

    def put(self, key: str, path: Path) -> None:
        with path.open("rb") as file:
            self._client.put_object(Bucket=self.name, Key=key, Body=file)

    def copy(self, key: str, new_key: str) -> None:
        source = {"Bucket": self.name, "Key": key}
        self._client.copy_object(Bucket=self.name, Key=new_key, CopySource=source)


@dataclass
class Relay:
    url: str

    def counts(self) -> tuple[int, int]:
        """The requests and the bytes that have passed so far."""
        with urllib.request.urlopen(f"{self.url}/-/counts") as reply:
            requests, nbytes = json.load(reply)
        return requests, nbytes


@contextmanager
def relay(delay: float) -> Iterator[Relay]:
    """A way to the server that adds `delay` seconds to each request. It is a process of its own."""
    command = [sys.executable, str(RELAY), server(), str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield Relay(process.stdout.readline().decode().strip())
        finally:
            process.kill()
