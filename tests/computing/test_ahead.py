"""Fields that are made before the shuffle, and text that stays keys into Parquet's dictionaries."""

import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xxhash
from loader_tools import saved

import stridewise as sw
from stridewise import Field, col

ROWS, BUCKETS = 6000, 1009
WORDS = ["", "a", "größe", "x" * 16, "y" * 17, *(f"word {n}" for n in range(300))]
WRITERS = {
    "pyarrow": {},
    "small pages": {"data_page_size": 300, "write_batch_size": 64, "write_page_index": True},
    "version 2": {"data_page_version": "2.0", "compression": "zstd"},
    "dictionary given up": {"dictionary_pagesize_limit": 500, "write_batch_size": 64},
    "no dictionary": {"use_dictionary": False},
}
FIELDS = {
    "id": Field(),
    "dense": Field(source=sw.stack([col("n").fill_null(7) * 2, col("id") + 1])),
    "sparse": Field(source=sw.stack([col(name).fill_null("?").hash(BUCKETS) for name in "abc"])),
}


def log(kind=None):
    rng = np.random.default_rng(0)
    kind = kind or pa.string()
    words = pa.array(WORDS).cast(kind)
    columns = {
        "id": np.arange(ROWS),
        "n": pa.array(rng.integers(0, 99, ROWS), mask=rng.random(ROWS) < 0.2),
        "a": words.take(pa.array(rng.integers(0, len(WORDS), ROWS), mask=rng.random(ROWS) < 0.2)),
        "b": words.take(rng.integers(0, 5, ROWS)),
        "c": pa.nulls(ROWS, kind),
    }
    schema = pa.table(columns).schema
    return pa.table(columns, schema.set(3, schema.field("b").with_nullable(False)))


def expected(table):
    def bucket(word):
        return xxhash.xxh3_64_intdigest(b"?" if word is None else word.encode()) % BUCKETS

    return {
        row["id"]: (
            [2 * (7 if row["n"] is None else row["n"]), row["id"] + 1],
            [bucket(row[name]) for name in "abc"],
        )
        for row in table.to_pylist()
    }


def rows_of(batches):
    columns = (zip(*(batch[name].tolist() for name in FIELDS), strict=True) for batch in batches)
    return [(row, (dense, sparse)) for batch in columns for row, dense, sparse in batch]


def write(table, path, writer="pyarrow"):
    if writer == "polars":
        pl.from_arrow(table).write_parquet(path, row_group_size=2500)
    else:
        pq.write_table(table, path, row_group_size=2500, **WRITERS[writer])
    return sw.open_table(path)


@pytest.mark.parametrize("writer", [*WRITERS, "polars"])
@pytest.mark.parametrize("buffer", [None, 700])
def test_every_row_has_its_own_features_however_its_text_is_stored(writer, buffer, tmp_path):
    lazy = write(log(), tmp_path / "log.parquet", writer)
    loader = sw.Loader(lazy, FIELDS, batch_size=256, shuffle=True, shuffle_buffer=buffer)
    assert sorted(rows_of(loader)) == list(expected(log()).items())


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()])
def test_a_stream_gives_the_strings_themselves_in_any_type(kind, tmp_path):
    table = log(kind)
    lazy = write(table, tmp_path / "log.parquet")
    fields = {name: Field() for name in "abc"} | {"n": Field(source=col("b").apply(len))}
    (batch,) = sw.Loader(lazy, fields, batch_size=ROWS)
    assert all(batch[name] == table[name].to_pylist() for name in "abc")
    assert batch["n"].tolist() == [len(word) for word in table["b"].to_pylist()]


def sources(folder):
    table = log()
    lazy = write(table, folder / "log.parquet")
    halves = {"files": lazy.slice(0, 3000), "memory": sw.Table(table[3000:])}
    return {
        "table": sw.Table(table),
        "stream": lazy,
        "filtered": lazy.filter(col("id") % 3 != 0),
        "mix": sw.Mix(halves),
    }


@pytest.mark.parametrize("route", ["table", "stream", "filtered", "mix"])
def test_a_resumed_run_gives_the_same_rows(route, tmp_path):
    def loader():
        lazy = {} if route == "table" else {"shuffle_buffer": 900}
        return sw.Loader(source, FIELDS, batch_size=250, shuffle=True, **lazy)

    source = sources(tmp_path)[route]
    whole = rows_of(loader())
    kept = [item for item in expected(log()).items() if route != "filtered" or item[0] % 3]
    assert sorted(whole) == kept
    first, second = loader(), loader()
    given = [batch for _, batch in zip(range(7), first, strict=False)]
    second.load_state_dict(saved(first))
    assert rows_of(given) + rows_of(second) == whole


@pytest.mark.parametrize("route", ["table", "stream", "filtered", "mix"])
def test_an_error_waits_for_the_batch_of_its_row(route, tmp_path):
    source = sources(tmp_path)[route]
    options = {"batch_size": 100, "shuffle": True, "seed": 3}
    order = [batch["id"].tolist() for batch in sw.Loader(source, FIELDS, **options)]
    bad = order[9][50]
    fields = FIELDS | {
        "dense": Field(source=sw.stack([col("n").fill_null(7), 1 // (col("id") - bad)]))
    }
    batches = iter(sw.Loader(source, fields, **options))
    for rows in order[:9]:
        assert next(batches)["dense"][:, 1].tolist() == [1 // (row - bad) for row in rows]
    number = bad - 3000 if route == "mix" and bad >= 3000 else bad
    with pytest.raises(ValueError, match=f'"dense".*row {number}.*operator //'):
        next(batches)


def test_no_dictionary_reaches_the_user(tmp_path):
    lazy = write(log(), tmp_path / "log.parquet").select(["id", "a"])
    schemas = []

    def note(piece):
        schemas.append(pa.table(piece).schema)
        return piece

    list(
        sw.Loader(
            lazy.map(note), {"a": Field(source=col("a").fill_null("").hash(9))}, batch_size=999
        )
    )
    sw.write_table(lazy.filter(col("a") != "a"), tmp_path / "copy.parquet")
    tables = [lazy.collect(), lazy.take([5, 3]), pickle.loads(pickle.dumps(lazy[:9]))]
    schemas += [
        pq.read_schema(tmp_path / "copy.parquet"),
        *(pa.table(one).schema for one in tables),
    ]
    assert {schema.field("a").type for schema in schemas} == {pa.string()}


def test_text_that_is_not_utf8_in_a_dictionary_is_refused(tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(
        pa.table({"a": ["good", "evil"] * 500}), path, compression=None, write_statistics=False
    )
    path.write_bytes(path.read_bytes().replace(b"evil", b"\xff\xfe\xfd\xfc"))
    with pytest.raises(sw.FormatError, match=r"log\.parquet.*damaged dictionary"):
        list(sw.Loader(sw.open_table(path), {"a": Field(source=col("a").hash(9))}, batch_size=9))


def test_a_filter_keeps_the_text_of_its_rows(tmp_path):
    lazy = write(log(), tmp_path / "log.parquet").filter(col("b") == "größe")
    (batch,) = sw.Loader(lazy, {name: Field() for name in "abc"}, batch_size=ROWS)
    assert batch == log().filter(pc.field("b") == "größe").select(list("abc")).to_pydict()


def test_damage_to_keys_or_to_their_dictionary_gives_rows_or_an_error(tmp_path):
    rng, path = np.random.default_rng(1), tmp_path / "log.parquet"
    pq.write_table(log()[:900].select(["a", "c"]), path, compression=None)
    whole = np.frombuffer(path.read_bytes(), "uint8")
    pages = len(whole) - pq.read_metadata(path).serialized_size - 8
    fields = {"a": Field(), "x": Field(source=col("a").fill_null("").hash(9)), "c": Field()}
    refused = 0
    for trial in range(200):
        damaged = whole.copy()
        damaged[rng.integers(4, pages)] ^= 1 << rng.integers(8)
        damaged.tofile(tmp_path / f"{trial}.parquet")
        try:
            (batch,) = sw.Loader(
                sw.open_table(tmp_path / f"{trial}.parquet"), fields, batch_size=900
            )
        except sw.FormatError:
            refused += 1
            continue
        words = [(word or "").encode() for word in batch["a"]]
        assert batch["x"].tolist() == [xxhash.xxh3_64_intdigest(word) % 9 for word in words]
    assert 20 < refused < 200
