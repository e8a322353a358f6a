"""Folders of tables, on disk and at URLs. Import `publish` with `folder_of`, which needs it."""

import io
import uuid

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stridewise as sw


def parquet(*values):
    pq.write_table(pa.table({"n": values}), file := io.BytesIO())
    return file.getvalue()


def numbers(source, **options):
    return pa.table(sw.read_table(source, **options))["n"].to_pylist()


@pytest.fixture(params=["disk", "fsspec", pytest.param("s3", marks=pytest.mark.s3)])
def publish(request):
    """Gives a function from a local folder to a source that has the same files."""
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return lambda folder: bucket.put_folder(uuid.uuid4().hex, folder)

    def in_memory(folder):
        system, url = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
        system.put(str(folder), url, recursive=True)
        request.addfinalizer(lambda: system.rm(url, recursive=True))
        return url

    return in_memory if request.param == "fsspec" else str


@pytest.fixture
def folder_of(publish, tmp_path):
    """Gives a function from names to a folder in which each file holds its place among them."""

    def make(*names, card=None):
        root = tmp_path / uuid.uuid4().hex
        for number, name in enumerate(names):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(
                b"text" if name.endswith((".md", ".json", "LICENSE")) else parquet(number)
            )
        if card is not None:
            (root / "README.md").write_bytes(card.encode())
        return publish(root)

    return make
