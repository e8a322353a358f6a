"""`read_bytes`: the files that rows name, on the disk, on the web and in a bucket."""

import io
import os
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from row_tools import ROUTES, made
from service_tools import FakeS3, clear_environment

import stridewise as sw
from stridewise import Field, col

pytestmark = pytest.mark.usefixtures("in_empty_folder")

CONTENTS = {f"f {number}%é.bin": bytes([number]) * (number * 37 % 11) for number in range(20)}
NAMES = list(CONTENTS)


@pytest.fixture
def folder(web):
    for name, data in CONTENTS.items():
        (web.folder / name).write_bytes(data)
    return web.folder


def read(table, base=None):
    return sw.Collator({"x": Field(source=col("x").read_bytes(base))})(table)["x"]


def parquet(paths):
    pq.write_table(pa.table({"x": paths}), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("is_local", [True, False], ids=["disk", "web"])
def test_rows_and_items_become_their_files(is_local, route, folder, web, tmp_path):
    base = folder if is_local else web.url
    lists = [NAMES[row : row + row % 3] + [None] * (row % 2) for row in range(20)] + [None]
    table = pa.table({"one": [*NAMES, None], "many": lists})
    assert made(col("one").read_bytes(base), table, route, tmp_path) == [*CONTENTS.values(), None]
    expected = [names and [name and CONTENTS[name] for name in names] for names in lists]
    assert made(col("many").read_bytes(base), table, route, tmp_path) == expected


def test_without_a_base_rows_are_paths_or_urls(folder, web):
    (folder / "a").write_bytes(b"first")
    rows = [
        str(folder / "a"),
        os.path.relpath(folder / "a"),
        (folder / "a").as_uri(),
        f"{web.url}/a",
    ]
    assert read({"x": rows}) == [b"first"] * 4
    assert read(
        pa.table({"x": [{"bytes": b"own", "path": "b"}, {"bytes": None, "path": rows[0]}]})
    ) == [b"own", b"first"]
    assert sw.Table({"x": rows}).with_columns(y=col("x").read_bytes())["y"] == [b"first"] * 4


@pytest.mark.parametrize(
    "name", ["../secret", "a/../../secret", "{top}/secret", "file://{top}/secret", "link"]
)
def test_a_path_may_not_leave_its_base(name, folder, tmp_path):
    (tmp_path / "secret").write_bytes(b"hidden")
    (folder / "link").symlink_to(tmp_path / "secret")
    with pytest.raises(ValueError, match=r"row 1: read_bytes: .*leads out of base"):
        read({"x": [NAMES[0], name.format(top=tmp_path)]}, folder)


def test_a_path_may_move_about_within_its_base(folder, web, tmp_path):
    (folder / "link").symlink_to(NAMES[1])
    (tmp_path / "way in").symlink_to(folder)
    assert read({"x": ["link", f"./a/../{NAMES[1]}"]}, "way in") == [CONTENTS[NAMES[1]]] * 2
    assert read({"x": [str(folder / NAMES[1])]}, folder) == [CONTENTS[NAMES[1]]]


@pytest.mark.parametrize("name", ["../secret", "/secret", "{url}/secret", "{url}/inside/../secret"])
def test_nothing_outside_a_url_that_is_the_base_is_asked_for(name, web):
    with pytest.raises(ValueError, match="leads out of base"):
        read({"x": [name.format(url=web.url)]}, f"{web.url}/inside")
    assert web.requests == []


def first_rows(table, base=None):
    fields = {"x": Field(source=col("x").read_bytes(base))}
    return next(iter(sw.Loader(table, fields, batch_size=1)))["x"]


WAYS = {
    "open": sw.open_table,
    "read": sw.read_table,
    "map": lambda url: sw.open_table(url).map(lambda piece: {"x": piece["x"]}),
    "filter": lambda url: sw.open_table(url).filter(col("x") != ""),
    "collect": lambda url: sw.open_table(url).collect(),
    "mix": lambda url: sw.Mix({"a": sw.open_table(url), "b": sw.read_table(url)}),
    "concat": lambda url: sw.Table.concat([sw.Table({"x": ["a"]})[:0], sw.read_table(url)]),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("scheme", ["", "file://", "local://"])
def test_a_table_from_a_url_names_no_local_file_without_a_base(way, scheme, web, tmp_path):
    (tmp_path / "secret").write_bytes(b"hidden")
    (web.folder / "t.parquet").write_bytes(parquet([f"{scheme}{tmp_path}/secret"]))
    table = WAYS[way](f"{web.url}/t.parquet")
    with pytest.raises(ValueError, match="is not followed.*give base="):
        first_rows(table)
    if not scheme:
        assert first_rows(table, tmp_path) == [b"hidden"]


def test_a_computed_column_and_a_collator_keep_that_rule(web, tmp_path):
    (web.folder / "t.parquet").write_bytes(parquet([str(tmp_path / "secret")]))
    url = f"{web.url}/t.parquet"
    with pytest.raises(ValueError, match="is not followed"):
        sw.open_table(url).with_columns(y=col("x").read_bytes()).collect()
    with pytest.raises(ValueError, match="is not followed"):
        read(sw.read_table(url))


@pytest.mark.parametrize("is_local", [True, False], ids=["local table", "table in the bucket"])
def test_files_are_read_with_the_options_of_their_own_table(is_local, monkeypatch, tmp_path):
    clear_environment(monkeypatch, tmp_path)
    rows = parquet(["s3://other/file"] * 4)
    (tmp_path / "t.parquet").write_bytes(rows)
    url = "t.parquet" if is_local else "s3://bucket/t.parquet"
    with (
        FakeS3({"t.parquet": rows, "file": b"one"}) as one,
        FakeS3({"t.parquet": rows, "file": b"two"}) as two,
    ):
        tables = {"one": one, "two": two}
        tables = {
            name: sw.open_table(url, storage_options=s3.options) for name, s3 in tables.items()
        }
        fields = {"x": Field(source=col("x").read_bytes()), "source": Field()}
        (batch,) = sw.Loader(sw.Mix(tables, column="source"), fields, batch_size=8)
    assert sorted(batch["x"]) == [b"one"] * 4 + [b"two"] * 4
    assert batch["x"] == [[b"one", b"two"][source] for source in batch["source"]]


def test_a_table_in_a_bucket_may_name_the_web_which_gets_no_credentials(web, monkeypatch, tmp_path):
    clear_environment(monkeypatch, tmp_path)
    (web.folder / "a").write_bytes(b"public")
    with FakeS3({"t.parquet": parquet([f"{web.url}/a"])}) as s3:
        assert first_rows(sw.open_table("s3://bucket/t.parquet", storage_options=s3.options)) == [
            b"public"
        ]
    assert not any("Authorization" in request.headers for request in web.requests)


def test_a_bucket_is_reached_with_the_environment(bucket):
    urls = [bucket.put(f"in/{name}", data) for name, data in CONTENTS.items()]
    assert read({"x": urls}) == read({"x": NAMES}, f"{bucket.url}/in/") == list(CONTENTS.values())


@pytest.mark.parametrize("options", [{}, {"bad_rows": "drop"}, {"bucket_by": "n"}], ids=str)
def test_the_files_of_a_batch_are_fetched_together_and_once(options, folder, web):
    (folder / "x").write_bytes(b"abc")
    arrived = threading.Barrier(8, timeout=10)

    answer = web.answer

    def answer_when_all_have_asked(*request):
        arrived.wait()
        return answer(*request)

    web.answer = answer_when_all_have_asked
    calls = []
    path = col("id").apply(lambda number: calls.append(number) or f"{web.url}/x?{number}")
    fields = {"n": Field(source=path.read_bytes().apply(list)), "path": Field(source=path)}
    (batch,) = sw.Loader({"id": list(range(8))}, fields, batch_size=8, **options)
    assert batch["n"].tolist() == [[97, 98, 99]] * 8 and not arrived.broken
    # Rows whose lengths order a Table are made once more, to be measured.
    sweeps = 2 if "bucket_by" in options else 1
    assert len(calls) == sum(request.method == "GET" for request in web.requests) == 8 * sweeps


@pytest.mark.parametrize("is_local", [True, False], ids=["disk", "web"])
def test_a_missing_file_is_named_and_is_a_bad_row(is_local, folder, web):
    table = {"x": [NAMES[1], "lost", NAMES[2]]}
    fields = {"x": Field(source=col("x").read_bytes(folder if is_local else web.url))}
    with pytest.raises(FileNotFoundError, match=r'field "x": row 1: read_bytes: ".*lost"'):
        list(sw.Loader(table, fields, batch_size=3))
    with pytest.warns(UserWarning, match="lost"):
        (batch,) = sw.Loader(table, fields, batch_size=3, bad_rows="drop")
    assert batch["x"] == [CONTENTS[NAMES[1]], CONTENTS[NAMES[2]]]


def test_secrets_in_urls_are_not_shown(web):
    with pytest.raises(FileNotFoundError) as raised:
        read({"x": [f"{web.url}/lost?signature=hush"]})
    assert "hush" not in str(raised.value)
    with pytest.raises(ValueError, match="storage_options") as raised:
        col("x").read_bytes(f"{web.url}/in?signature=hush")
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("decode", [sw.Expr.decode_image, lambda file: file.decode_audio(16_000)])
def test_no_decoder_quotes_a_file_that_a_row_names(decode, tmp_path):
    (tmp_path / "key").write_bytes(b"hush" * 20)
    with pytest.raises(sw.FormatError) as raised:
        sw.Collator({"x": Field(source=decode(col("x").read_bytes()))})({"x": ["key"]})
    assert "hush" not in str(raised.value) and "68" not in str(raised.value)


def test_what_is_no_file_is_refused_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ["pipe", "."]:
        with pytest.raises(OSError, match="read_bytes"):
            read({"x": [name]})
