"""Azure against Azurite, and Google's protocol against MinIO, which shares its XML API."""

import base64
import io
import json
import os
import socket
import subprocess
import time
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from azure.storage.blob import ContainerClient
from storage_tools import Relay

import stridewise as sw

AZURITE = Path(__file__).parents[2] / ".venv/azurite/node_modules/.bin/azurite-blob"
ACCOUNT, KEY = "madeup", base64.b64encode(b"made-up-key").decode()
NAMES = ["a b+c/1.parquet", "a b+c/größe 100%.parquet"]
SHARD_ROWS = 3000


def shard(number):
    ids = np.arange(SHARD_ROWS) + number * SHARD_ROWS
    pq.write_table(pa.table({"id": ids}), file := pa.BufferOutputStream(), row_group_size=500)
    return file.getvalue().to_pybytes()


def assert_streams(url, options):
    table = sw.open_table(url, storage_options=options)
    loader = sw.Loader(table, {"id": sw.Field()}, batch_size=100, shuffle=True)
    found = np.concatenate([batch["id"] for batch in loader])
    assert sorted(found) == list(range(len(NAMES) * SHARD_ROWS))
    return table


def test_a_public_google_bucket_is_listed_and_streamed(bucket, relay):
    resources = [f"arn:aws:s3:::{bucket.name}", f"arn:aws:s3:::{bucket.name}/*"]
    actions = ["s3:GetObject", "s3:ListBucket"]
    anyone = {"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": resources}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [anyone]})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    for number, name in enumerate(NAMES):
        bucket.put(name, shard(number))
    relay.be_flaky()
    url, options = f"gs://{bucket.name}/a b+c", {"google_base_url": relay.url, "anon": True}
    table = assert_streams(url, options)
    bucket.put(NAMES[0], shard(7))
    with pytest.raises(OSError, match=f"gs://{bucket.name}.*changed since"):
        table[:10]


@pytest.fixture(scope="module")
def azurite(s3_server, tmp_path_factory):
    """The URL of Azurite, which runs in the S3 server's namespace. `make test-large` installs it."""
    port = 10000
    command = [AZURITE, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence"]
    environment = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with subprocess.Popen(command, cwd=tmp_path_factory.mktemp("azurite"), env=environment) as run:
        try:
            while not is_listening(port):
                assert run.poll() is None, "Azurite did not start"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            run.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def container(azurite):
    """A new container, reached through Microsoft's own client."""
    credential = {"account_name": ACCOUNT, "account_key": KEY}
    client = ContainerClient(f"{azurite}/{ACCOUNT}", f"test-{uuid.uuid4().hex}", credential)
    client.create_container()
    return client


def azure_options(server, key=KEY):
    return {"account_name": ACCOUNT, "account_key": key, "azure_endpoint": f"{server}/{ACCOUNT}"}


@pytest.mark.large
def test_an_azure_container_is_listed_and_streamed(azurite, container):
    for number, name in enumerate(NAMES):
        container.upload_blob(name, shard(number))
    url = f"az://{container.container_name}/a b+c"
    with Relay(azurite) as relay:
        relay.be_flaky()
        table = assert_streams(url, azure_options(relay.url))
        container.upload_blob(NAMES[0], shard(7), overwrite=True)
        with pytest.raises(OSError, match=f"az://{container.container_name}.*changed since"):
            table[:10]


@pytest.mark.large
@pytest.mark.parametrize("count", [100, 3 << 20], ids=["one request", "blocks"])
def test_a_file_is_written_to_azure(azurite, container, count):
    values, url = np.arange(count), f"az://{container.container_name}/a b.npy"
    sw.save(url, values, storage_options=azure_options(azurite))
    assert np.array_equal(np.load(io.BytesIO(container.download_blob("a b.npy").readall())), values)


@pytest.mark.large
def test_azure_s_refusals_are_the_fitting_errors(azurite, container):
    url, wrong = f"az://{container.container_name}/a.npy", base64.b64encode(b"hunter2").decode()
    with pytest.raises(FileNotFoundError, match=url):
        sw.load(url, storage_options=azure_options(azurite))
    with pytest.raises(PermissionError, match=url) as raised:
        sw.load(url, storage_options=azure_options(azurite, wrong))
    assert wrong not in str(raised.value)
