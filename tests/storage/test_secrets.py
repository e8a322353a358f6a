"""What must not leak: secrets into pickles, and this machine's files into a stranger's table."""

import copy
import io
import multiprocessing
import pickle
import uuid
from multiprocessing.reduction import ForkingPickler

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from command_tools import refusal, run
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image
from storage_tools import WebServer

import stridewise as sw
from stridewise._secrets import holds_secret

SECRET = "hunter2"
IDS = {"id": sw.Field()}
PIXELS = {"pixels": sw.Field(source=sw.col("image").decode_image())}


@pytest.fixture
def root():
    """A folder in fsspec's memory, with two shards and two files of two classes."""
    path = f"/{uuid.uuid4().hex}"
    memory = fsspec.filesystem("memory")
    for number in range(2):
        columns = {"id": np.arange(4) + 4 * number, "name": list("abcd")}
        sw.write_table(columns, f"memory://{path}/rows/part={number}/a.parquet")
    memory.pipe({f"{path}/files/cat/1": b"1", f"{path}/files/dog/2": b"2"})
    yield path
    memory.rm(path, recursive=True)


@pytest.fixture
def table(root):
    return sw.open_table(f"memory://{root}/rows", storage_options={"token": SECRET})


@pytest.fixture
def web(tmp_path):
    (tmp_path / "web").mkdir()
    with WebServer(tmp_path / "web") as server:
        yield server


def through_a_pickle(value):
    pickled = pickle.dumps(value)
    assert SECRET.encode() not in pickled and SECRET not in repr(value)
    return pickle.loads(pickled)


def lacking_secrets():
    return pytest.raises(PermissionError, match="storage_options")


def unchanged(piece):
    return piece


def ids_of(loader):
    return [row for batch in loader for row in batch["id"].tolist()]


def test_a_table_that_lost_a_secret_keeps_its_outline_and_raises_when_it_is_read(table):
    restored = through_a_pickle(through_a_pickle(table.select(["part", "id"])))
    assert (len(restored), restored.column_names) == (8, ["part", "id"])
    for copied in [restored, pickle.loads(ForkingPickler.dumps(restored))]:
        with lacking_secrets():
            copied[0]


def test_files_that_lost_a_secret_keep_their_classes(root):
    files = sw.open_files(f"memory://{root}/files", storage_options={"password": SECRET})
    restored = through_a_pickle(files)
    assert restored.classes == ["cat", "dog"]
    with lacking_secrets():
        restored[0]


SOURCES = {
    "table": unchanged,
    "mapped": lambda table: table.select(["id", "name"]).map(unchanged).select(["id"]),
    "mix": lambda table: sw.Mix({"far": table.select(["id"]), "near": sw.Table({"id": [8]})}),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_loader_that_lost_a_secret_still_gives_its_state(table, source):
    def loader():
        return sw.Loader(SOURCES[source](table), IDS, batch_size=2, shuffle=True)

    whole, stopped = ids_of(loader()), loader()
    batches = iter(stopped)
    first = ids_of([next(batches), next(batches)])
    restored, resumed = through_a_pickle(stopped), loader()
    resumed.load_state_dict(through_a_pickle(restored.state_dict()))
    assert first + ids_of(resumed) == whole
    with lacking_secrets():
        list(restored)


def test_a_map_that_has_not_run_is_not_run_by_pickling(table):
    with lacking_secrets():
        _ = through_a_pickle(table.map(lambda piece: 1 / 0)).column_names


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda value: pickle.loads(ForkingPickler.dumps(value))]
)
def test_copies_and_multiprocessing_keep_the_secrets(table, copied):
    assert copied(table)[7]["id"] == 7
    assert ids_of(copied(sw.Loader(sw.Mix({"a": table}), IDS, batch_size=8))) == list(range(8))


def test_a_spawned_worker_reads_a_signed_url_and_a_pickle_does_not(web):
    sw.write_table({"id": [1, 2]}, web.folder / "a.parquet")
    web.rule = lambda request: None if SECRET in request.path else 403
    loader = sw.Loader(sw.open_table(f"{web.url}/a.parquet?sig={SECRET}"), IDS, batch_size=2)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert ids_of(pool.apply(list, [loader])) == [1, 2]
    web.reset_counts()
    with lacking_secrets():
        list(through_a_pickle(loader))
    assert not web.requests


@pytest.mark.parametrize("opener", [sw.open_table, sw.open_files])
@pytest.mark.parametrize("url", [f"http://me:{SECRET}@%s", f"http://%s?download=true&t={SECRET}"])
def test_a_url_loses_its_password_and_its_signature(web, opener, url):
    sw.write_table({"id": [1, 2]}, web.folder / "a.parquet")
    restored = through_a_pickle(opener(url % f"{web.url.removeprefix('http://')}/a.parquet"))
    with lacking_secrets():
        restored[0]


def test_a_pickle_that_needs_no_secret_still_reads(web, root):
    sw.write_table({"id": [0]}, web.folder / "a.parquet")
    tables = [
        sw.open_table(web.folder, storage_options={"key": "name", "secret": SECRET}),
        sw.open_table(f"{web.url}/a.parquet?download=true", storage_options={"max_retries": 1}),
        sw.open_table(f"memory://{root}/rows", storage_options={"anon": True, "token": None}),
        sw.open_table(str(web.folder), filesystem=pyarrow.fs.LocalFileSystem()),
        sw.open_table("rows", filesystem=DirFileSystem(root, MemoryFileSystem())),
    ]
    assert [through_a_pickle(table)[0]["id"] for table in tables] == [0] * 5


def test_a_file_system_that_holds_a_key_is_left_out(root):
    inner = MemoryFileSystem(client_kwargs={"aws_secret_access_key": SECRET})
    arrow = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(inner))
    for system in [inner, DirFileSystem("/", inner), pyarrow.fs.SubTreeFileSystem("/", arrow)]:
        restored = through_a_pickle(sw.open_table(f"{root[1:]}/rows", filesystem=system))
        with lacking_secrets():
            restored[0]


def test_secrets_are_told_from_settings():
    place = {"endpoint_override": "http://127.0.0.1:1", "region": "here"}
    secrets = [
        pyarrow.fs.S3FileSystem(access_key="a", secret_key="b", **place),
        {"connection_string": "AccountKey=a"},
        {"headers": {"X-Mine": "a"}},
        {"proxy_url": "http://me:word@host"},
        {"endpoint_url": "http://host?sig=a"},
        {"password": 1234},
        {"target_options": {"sas_token": "a"}},
        {"anything": io.TextIOWrapper(io.BytesIO())},
    ]
    settings = [
        pyarrow.fs.S3FileSystem(anonymous=True, **place),
        {"region": "here", "endpoint_url": "http://host", "skip_signature": "true"},
        {"token": "anon", "service_account": "/keys/a.json", "account_name": "me"},
        {"client_kwargs": {"region_name": "here"}, "profile": "lab", "timeout": "5s"},
    ]
    assert [value for value in secrets if not holds_secret(value)] == []
    assert [value for value in settings if holds_secret(value)] == []


def test_a_pickle_of_an_earlier_release_keeps_its_secrets(table):
    restore, (version, (files, *_)) = ForkingPickler(io.BytesIO()).dispatch_table[type(table)](
        table
    )
    assert version == 1
    assert restore(1, (files, {"token": SECRET}, None, [["id"]]))[7] == {"id": 7}


# Paths in image structs


def images(*rows):
    return pa.array(rows, pa.struct([("bytes", pa.binary()), ("path", pa.string())]))


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (2, 2), (9, 9, 9)).save(tmp_path / "private.png")
    return tmp_path / "private.png"


@pytest.fixture
def url(web, photo):
    """A table whose first row has its bytes, and whose second only names the local photo."""
    rows = images({"bytes": photo.read_bytes(), "path": "a.png"}, {"path": str(photo)})
    nested = pa.StructArray.from_arrays([rows], ["image"])
    pq.write_table(pa.table({"image": rows, "sample": nested}), web.folder / "a.parquet")
    return f"{web.url}/a.parquet"


def local(photo):
    return sw.Table({"image": images({"path": str(photo)})})


def remade(piece):
    return pa.Table.from_pylist(pa.table(piece).to_pylist())


ROUTES = {
    "read": sw.read_table,
    "open": sw.open_table,
    "scan": lambda url: next(iter(sw.scan_table(url))),
    "slice": lambda url: sw.open_table(url)[1:],
    "take": lambda url: sw.open_table(url).take([1, 1]),
    "pickle": lambda url: pickle.loads(pickle.dumps(sw.read_table(url).take([1, 0]))),
    "lazy pickle": lambda url: pickle.loads(pickle.dumps(sw.open_table(url))),
    "pyarrow": lambda url: sw.Table({"image": pa.table(sw.read_table(url))["image"]}),
    "map": lambda url: sw.open_table(url).map(remade),
    "mix": lambda url: sw.Mix({"a": sw.open_table(url), "b": sw.read_table(url)}),
    "fsspec": lambda url: sw.open_table(url, filesystem=fsspec.filesystem("http")),
}


def not_followed():
    return pytest.raises(ValueError, match="path is not followed.*image.path")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("errors", ["raise", "null"])
def test_a_table_from_a_url_reads_no_local_image(url, route, errors):
    fields = {"pixels": sw.Field(source=sw.col("image").decode_image(errors=errors))}
    with not_followed():
        list(sw.Loader(ROUTES[route](url), fields, batch_size=2, shuffle=True))


def test_nor_do_its_nested_structs_or_its_rows_as_dicts(url):
    table = sw.read_table(url)
    for name in ["image", "sample.image"]:
        collator = sw.Collator({"pixels": sw.Field(source=sw.col(name).decode_image())})
        for rows in [table, [table[1]], pickle.loads(pickle.dumps(table.__getitems__([1])))]:
            with pytest.raises(ValueError, match="path is not followed"):
                collator(rows)


def test_joined_to_local_rows_only_its_own_are_refused(url, photo):
    joined = sw.Table.concat([local(photo), sw.read_table(url, columns=["image"])])
    assert sw.Collator(PIXELS)(joined[:2])["pixels"].tolist() == np.full((2, 2, 2, 3), 9).tolist()
    for table in [joined, pickle.loads(pickle.dumps(joined))]:
        with not_followed():
            sw.Collator(PIXELS)(table[2:])


def test_a_table_that_is_trusted_can_still_be_read(url, web, photo):
    by_path = {"pixels": sw.Field(source=sw.col("image.path").decode_image())}
    assert sw.read_table(url)["image.path"] == ["a.png", str(photo)]
    assert sw.Collator(by_path)(sw.open_table(url)[1:])["pixels"].max() == 9
    assert sw.Collator(PIXELS)(sw.read_table(web.folder))["pixels"].min() == 9
    assert pa.table(sw.read_table(url)).equals(pq.read_table(web.folder))


def test_the_command_reads_no_local_image_for_a_url(url, tmp_path):
    assert "1 PNG RGB, 1 broken row" in run("stats", url).stdout
    assert "path is not followed" in refusal("batch", url, tmp_path / "out", "--decode")


@pytest.mark.parametrize("start", [b"", b"BM", b"GIF89a", b"\x89PNG\r\n\x1a\n\0\0\0\x0d"])
def test_no_error_quotes_a_file_that_a_row_names(tmp_path, start):
    messages = set()
    for contents in [b"hunter2 " * 20, b"opensesame " * 30]:
        (tmp_path / "key").write_bytes(start + contents)
        with pytest.raises(sw.FormatError) as raised:
            sw.Collator({"x": sw.Field(source=sw.col("image").decode_image(max_pixels=1))})(
                local(tmp_path / "key")
            )
        messages.add(str(raised.value))
    assert len(messages) == 1
