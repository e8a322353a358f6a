"""The S3 server that tests/with-local-s3 has started, at a chosen distance."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from subprocess import PIPE
from typing import Any, Self

import boto3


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


class Relay:
    """A way to the server that adds `delay` seconds to each request, in a process of its own."""

    def __init__(self, delay: float) -> None:
        script = Path(__file__).with_name("relay.py")
        command = [sys.executable, "-P", str(script), server(), str(delay)]
        process: Any = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0)
        self._process = process
        self.url: str = process.stdout.readline().decode().strip()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def counts(self) -> tuple[int, int]:
        """The requests and the bytes that have passed so far."""
        self._process.stdin.write(b"\n")
        requests, nbytes = map(int, self._process.stdout.readline().split())
        return requests, nbytes
