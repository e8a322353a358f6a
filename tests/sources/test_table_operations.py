"""filter, with_columns, slice, map and collect, on Tables and on LazyTables."""

import copy
import gc
import gzip
import itertools
import json
import pickle
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tokenizers
from loader_tools import ids, in_turn, joined, resumed, saved, stored, unchanged
from row_tools import plain

import stridewise as sw
from stridewise import Field, col

ID = {"id": Field()}
KINDS = ["table", "parquet", "arrow", "mapped", "jsonl"]


def random_rows(rng, count):
    """Rows with nulls, empty lists and empty text."""
    return [
        {
            "id": row,
            "score": None if rng.random() < 0.15 else int(rng.integers(10)),
            "lang": [None, "", "en", "fr"][rng.integers(4)],
            "ids": rng.integers(0, 99, rng.integers(4)).tolist(),
        }
        for row in range(count)
    ]


def source_of(kind, rows, folder, files=3, part_rows=10):
    table = pa.Table.from_pylist(rows)
    if kind == "table":
        return sw.Table(table)
    if kind in ("parquet", "mapped"):
        lazy = stored(table, folder, files, part_rows)
        return lazy.map(unchanged) if kind == "mapped" else lazy
    folder.mkdir()
    for number, own in enumerate(np.array_split(np.arange(len(rows)), files)):
        if kind == "arrow":
            with pa.ipc.new_file(folder / f"{number}.arrow", table.schema) as writer:
                writer.write_table(table.take(own), part_rows)
        else:
            lines = (json.dumps(rows[row]) + "\n" for row in own)
            (folder / f"{number}.jsonl").write_text("".join(lines))
    return sw.open_table(folder)


def as_rows(table):
    collected = table.collect()
    assert isinstance(collected, sw.Table)
    return [plain(collected[row]) for row in range(len(collected))]


def odd_ids(piece):
    return piece.filter(col("id") % 2 == 1)


def random_call(rng, table, rows):
    """One more call on `table`, and the same on a list of rows."""
    bound = int(rng.integers(7))
    match rng.integers(7):
        case 0:
            kept = [row for row in rows if row["score"] is not None and row["score"] >= bound]
            return table.filter(col("score") >= bound), kept
        case 1:
            condition = (col("lang") != "fr") & (col("ids").len() < 3)
            kept = [row for row in rows if row["lang"] in ("", "en") and len(row["ids"]) < 3]
            return table.filter(condition), kept
        case 2:
            # Each is made from the columns as they were.
            wider = table.with_columns(score=col("ids").len() + bound, before=col("score"))
            return wider, [
                row | {"score": len(row["ids"]) + bound, "before": row["score"]} for row in rows
            ]
        case 3:
            return table.slice(3 * bound), rows[3 * bound :]
        case 4:
            stop = int(rng.integers(120))
            return table.slice(bound, stop), rows[bound:stop]
        case 5:
            names = ["lang", "ids", "id", "score"]
            return table.select(names), [{name: row[name] for name in names} for row in rows]
        case _:
            return table.map(odd_ids), [row for row in rows if row["id"] % 2]


def random_chain(rng, table, rows):
    for _ in range(rng.integers(1, 5)):
        table, rows = random_call(rng, table, rows)
    return table, rows


@pytest.mark.parametrize("kind", KINDS)
def test_any_chain_of_calls_gives_the_rows_of_a_plain_loop(kind, tmp_path):
    rng = np.random.default_rng(KINDS.index(kind))
    all_rows = random_rows(rng, 100)
    source = source_of(kind, all_rows, tmp_path / "rows")
    for trial in range(40):
        table, rows = random_chain(rng, source, all_rows)
        assert as_rows(table) == rows
        assert as_rows(pickle.loads(pickle.dumps(table))) == rows
        assert joined(ids(sw.Loader(table, ID, batch_size=7))) == [row["id"] for row in rows]
        if trial < 8:
            sw.write_table(table, tmp_path / f"{trial}.parquet")
            assert pq.read_table(tmp_path / f"{trial}.parquet").to_pylist() == rows


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_that_stop_and_resume_give_each_row_once(kind, tmp_path):
    rng = np.random.default_rng(10 + KINDS.index(kind))
    all_rows = random_rows(rng, 100)
    source = source_of(kind, all_rows, tmp_path / "rows")
    fields = ID | {"score": Field(source=col("score").fill_null(-1))}
    for seed in range(15):
        table, rows = random_chain(rng, source, all_rows)
        size = int(rng.integers(1, 4))
        options = {"batch_size": 3, "shuffle": True, "shuffle_buffer": 8, "uneven": "allow"}

        def ranks(table, size=size, seed=seed, options=options):
            return [
                sw.Loader(table, fields, rank=rank, world_size=size, seed=seed, **options)
                for rank in range(size)
            ]

        whole = in_turn(ranks(table))
        pairs = [zip(batch["id"].tolist(), batch["score"].tolist(), strict=True) for batch in whole]
        expected = [(row["id"], -1 if row["score"] is None else row["score"]) for row in rows]
        assert sorted(joined(pairs)) == expected
        if min(len(list(loader)) for loader in ranks(table)) > 2:
            first = ranks(table)
            head = in_turn(first, 2)
            rest = in_turn(resumed(ranks(pickle.loads(pickle.dumps(table))), first))
            assert ids(head + rest) == ids(whole)


def test_a_mix_draws_from_filtered_sources_by_their_weights(tmp_path):
    table = stored({"id": np.arange(300)}, tmp_path / "rows")
    sources = {"few": table.filter(col("id") % 30 == 0), "many": table.filter(col("id") % 2 == 1)}
    mix = sw.Mix(sources, weights={"few": 1, "many": 3})
    given = np.array(joined(ids(sw.Loader(mix, ID, batch_size=8, steps=25, shuffle=True))))
    assert sorted(given[given % 2 == 1]) == list(range(1, 300, 2))
    assert sorted(given[given % 2 == 0]) == sorted(list(range(0, 300, 30)) * 5)
    with pytest.raises(ValueError, match='"few".*after filter.*weights and steps'):
        sw.Loader(sw.Mix(sources), ID, batch_size=8)


def test_columns_and_slices_keep_the_rows_numbers(tmp_path):
    table = stored({"id": np.arange(100)}, tmp_path / "rows")
    part = table.with_columns(twice=col("id") * 2).slice(13, -5).slice(-60)
    assert (len(part), part.column_names) == (60, ["id", "twice"])
    assert part[0] == {"id": 35, "twice": 70}
    assert np.asarray(part.take([59, 4])["twice"]).tolist() == [188, 78]
    assert ids(sw.Loader(part, ID, batch_size=2, indices=[1, -1])) == [[36, 94]]
    ranks = [
        sw.Loader(part, ID, batch_size=5, shuffle=True, rank=n, world_size=3) for n in range(3)
    ]
    assert [len(loader) for loader in ranks] == [4] * 3
    assert sorted(joined(ids(in_turn(ranks)))) == list(range(35, 95))
    assert len(table.slice(200)) == len(table.slice(9, 3).collect()) == 0


def test_a_filtered_table_says_why_it_has_no_length(tmp_path):
    table = stored({"id": np.arange(9)}, tmp_path / "rows").filter(col("id") > 3)
    assert repr(table).endswith(f".filter({col('id') > 3!r})")
    with pytest.raises(TypeError, match="after filter.*collect"):
        len(table)
    with pytest.raises(ValueError, match="indices.*after filter"):
        sw.Loader(table, ID, batch_size=2, indices=[0])
    with pytest.raises(ValueError, match="counts from the end"):
        table.slice(-2)
    with pytest.raises(ValueError, match="empty after filter"):
        list(sw.Loader(table.filter(col("id") < 0), ID, batch_size=2, steps=2))


@pytest.mark.parametrize("kind", ["table", "parquet"])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.filter(col("score")), TypeError, "boolean.*int64"),
        (lambda t: t.filter(col("ids") > 1), TypeError, "boolean.*arrays"),
        (lambda t: t.filter(col("absent") > 1), KeyError, "absent"),
        (lambda t: t.filter(lambda row: True), TypeError, r"apply\(fn\)"),
        (lambda t: t.select(["id"]).filter(col("score") > 1), KeyError, "score"),
        (lambda t: t.with_columns(x=col("ids").random_flip()), ValueError, "random.*Field"),
        (lambda t: t.with_columns(x=col("lang") + 1), TypeError, '"x".*text'),
        (lambda t: t.with_columns(x=3), TypeError, '"x".*expression'),
        (lambda t: t.map(3), TypeError, "function"),
    ],
)
def test_what_the_types_show_to_be_wrong_raises_at_the_call(kind, call, error, message, tmp_path):
    source = source_of(kind, random_rows(np.random.default_rng(0), 30), tmp_path / "rows")
    with pytest.raises(error, match=message):
        call(source)


def test_errors_name_the_stored_file_and_row(tmp_path):
    names = ["a"] * 90
    names[47] = "b"
    table = stored({"id": np.arange(90), "name": names}, tmp_path / "rows")
    number = col("name").lookup(["a"])
    some = table.slice(3).filter(col("id") % 3 == 2)
    for read in [
        lambda: list(sw.Loader(some, {"n": Field(source=number)}, batch_size=4, shuffle=True)),
        lambda: some.slice(2).with_columns(n=number).collect(),
        lambda: some.filter(number == 0).collect(),
        lambda: table.slice(3).with_columns(n=number).take([0, 44]),
    ]:
        with pytest.raises((KeyError, ValueError), match=r"1\.parquet: row 17: lookup"):
            read()


def test_a_filter_keeps_rows_from_the_steps_that_would_fail_on_them(tmp_path):
    table = stored({"name": ["a", "b", "a"]}, tmp_path / "rows", files=1)
    known = table.filter(col("name") != "b").filter(col("name").lookup(["a"]) == 0)
    assert len(known.collect()) == 2


def test_a_state_of_another_filter_or_slice_is_refused(tmp_path):
    table = stored({"id": np.arange(90)}, tmp_path / "rows")
    tables = [
        table,
        table.filter(col("id") > 3),
        table.filter(col("id") > 4),
        table.with_columns(id=col("id") + 1).filter(col("id") > 4),
        table.filter(col("id") > 3).slice(5),
        table.slice(0, 45),
        table.slice(45),
    ]
    for one, other in itertools.permutations(tables, 2):
        with pytest.raises(ValueError, match="the state was saved"):
            sw.Loader(other, ID, batch_size=4).load_state_dict(
                saved(sw.Loader(one, ID, batch_size=4))
            )
    wider = tables[1].with_columns(twice=col("id") * 2)
    sw.Loader(wider, ID, batch_size=4).load_state_dict(
        saved(sw.Loader(tables[1], ID, batch_size=4))
    )


def test_only_the_columns_that_are_used_are_made(tmp_path):
    calls = []

    def negated(number):
        calls.append(int(number))
        return -number

    table = stored({"id": np.arange(90)}, tmp_path / "rows")
    wider = table.with_columns(minus=col("id").apply(negated)).filter(col("id") % 30 == 5)
    assert (wider.column_names, calls) == (["id", "minus"], [5])
    assert ids(sw.Loader(wider, ID, batch_size=9)) == [[5, 35, 65]]
    assert calls == [5]
    [batch] = sw.Loader(wider, {"minus": Field()}, batch_size=9)
    assert (batch["minus"].tolist(), sorted(calls)) == ([-5, -35, -65], [5, 5, 35, 65])


def test_a_slice_counts_rows_only_when_it_is_used_and_only_as_far_as_it_must(tmp_path):
    pieces = []
    table = stored({"id": np.arange(3000)}, tmp_path / "rows")
    head = table.map(lambda piece: pieces.append(0) or piece).slice(12, 15)
    assert pieces == []
    assert ids(sw.Loader(head, ID, batch_size=9)) == [[12, 13, 14]]
    assert len(pieces) < 10


def test_a_filter_reads_other_columns_only_where_it_keeps_a_row(web):
    rows = np.arange(4000)
    noise = [np.random.default_rng(row).bytes(4000) for row in rows]
    table = pa.table({"id": rows, "used": noise, "unused": noise})
    pq.write_table(table, web.folder / "0.parquet", row_group_size=200)
    kept = sw.open_table(f"{web.url}/0.parquet").filter((col("id") >= 1000) & (col("id") < 1200))
    loader = sw.Loader(kept, {"used": Field()}, batch_size=500)
    assert [batch["used"] for batch in loader] == [noise[1000:1200]]
    assert loader.report().to_dict()["bytes_fetched"] < 1.5 * 200 * 4000


@pytest.mark.parametrize("has_index", [False, True])
def test_the_columns_of_a_large_row_group_stay_together_across_dropped_pieces(has_index, tmp_path):
    rows = np.arange(6000)
    wide = pa.FixedSizeListArray.from_arrays(np.repeat(rows, 1000).astype("float32"), 1000)
    options = {"write_page_index": has_index, "use_dictionary": False, "compression": None}
    pq.write_table(pa.table({"id": rows, "wide": wide}), tmp_path / "0.parquet", **options)
    wanted = [3, 1200, 1201, 1900, 5999]
    kept = sw.open_table(tmp_path).filter(col("id").is_in(wanted))
    assert np.asarray(kept.collect()["wide"])[:, 7].tolist() == wanted
    [batch] = sw.Loader(kept.slice(1), {"wide": Field()}, batch_size=9, shuffle=True)
    assert sorted(batch["wide"][:, 7]) == wanted[1:]


def test_partitions_that_a_filter_rules_out_are_not_read(tmp_path):
    table = pa.table({"id": range(90), "lang": ["de", "en", "fr"] * 30, "year": [1, 2] * 45})
    pq.write_to_dataset(table, tmp_path, partition_cols=["lang", "year"])
    lazy = sw.open_table(tmp_path)
    for path in tmp_path.glob("lang=de/*/*"):
        path.unlink()
    is_wanted = (pc.field("lang") != "de") & (pc.field("year") == 2)
    expected = table.filter(is_wanted)["id"].to_pylist()
    by_names = lazy.filter((col("lang") != "de") & (col("year") == 2))
    assert len(by_names) == len(expected)
    assert sorted(joined(ids(sw.Loader(by_names, ID, batch_size=8)))) == expected
    by_both = lazy.filter((col("id") > 40) & (col("lang") != "de") & (col("year") == 2))
    ranks = [sw.Loader(by_both, ID, batch_size=1, steps=17, rank=n, world_size=2) for n in range(2)]
    assert set(joined(ids(in_turn(ranks)))) == {row for row in expected if row > 40}
    renamed = lazy.filter(col("lang") == "en").with_columns(year=col("id")).filter(col("year") == 1)
    assert as_rows(renamed.select(["id"])) == [{"id": 1}]


def test_files_are_filtered_by_their_paths_and_labels_without_being_read(tmp_path):
    for name in ["cat/1", "cat/2", "dog/3"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    files = sw.open_files(tmp_path)
    (tmp_path / "cat/1").unlink()
    assert len(files.filter(col("label") == 0)) == 2
    assert files.filter(col("path") != "cat/1")[:]["bytes"] == [b"cat/2", b"dog/3"]
    assert files.slice(1).filter(col("bytes") == b"dog/3").collect()["path"] == ["dog/3"]


def test_a_table_is_mapped_a_piece_at_a_time(threads):
    sizes = []

    def sums(piece):
        sizes.append(len(piece))
        return {"sum": np.asarray(piece["x"]).sum(1)[::2]}

    x = np.arange(1000.0).repeat(1000).reshape(1000, 1000)
    assert np.asarray(sw.Table({"x": x}).map(sums)["sum"]).tolist() == x.sum(1)[::2].tolist()
    assert sizes == [250] * 4


def test_a_failed_write_of_a_lazy_table_leaves_the_old_file(tmp_path):
    table = stored({"id": np.arange(90)}, tmp_path / "rows")
    sw.write_table(table.filter(col("id") < 0), tmp_path / "out.arrow")
    with pytest.raises(OverflowError):
        sw.write_table(table.with_columns(id=col("id") * 2**57), tmp_path / "out.arrow")
    assert pa.ipc.open_file(tmp_path / "out.arrow").read_all() == pa.table({"id": np.arange(0)})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.arrow", "rows"]


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_pickle_without_its_secrets_still_knows_its_filter(is_mapped, web):
    pq.write_table(pa.table({"id": range(9)}), web.folder / "0.parquet")
    table = sw.open_table(f"{web.url}/0.parquet?X-Amz-Signature=secret")
    table = (table.map(unchanged) if is_mapped else table).filter(col("id") > 3).select(["id"])
    pickled = pickle.dumps(table)
    assert b"secret" not in pickled
    state = saved(sw.Loader(table, ID, batch_size=2))
    sw.Loader(pickle.loads(pickled), ID, batch_size=2).load_state_dict(state)
    with pytest.raises(PermissionError, match="storage_options"):
        pickle.loads(pickled).collect()


def test_a_table_keeps_its_functions_alive_and_lets_cycles_go(tmp_path):
    class Owner:
        def __init__(self):
            table = stored({"id": np.arange(9)}, tmp_path / "rows")
            self.table = table.filter(col("id").apply(self.is_small)).slice(1)

        def is_small(self, number):
            return number < 3

    owner = Owner()
    gc.collect()
    assert as_rows(copy.copy(owner.table)) == [{"id": 1}, {"id": 2}]
    owner = weakref.ref(owner)
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize("suffix", ["parquet", "json.gz"])
def test_filtered_text_is_tokenised_packed_and_resumed_exactly(suffix, tmp_path):
    rng = np.random.default_rng(5)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{n}": n for n in range(20_000)}, unk_token="w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    documents = np.split(np.arange(1, 20_000), np.sort(rng.integers(1, 20_000, 1499)))
    scores = [None if score < 0 else score for score in rng.integers(-1, 6, 1500).tolist()]
    # One file keeps no row.
    scores[300:600] = [0] * 300
    texts = [" ".join(f"w{n}" for n in words) for words in documents]
    for start in range(0, 1500, 300):
        shard = pa.table({"text": texts, "score": scores})[start : start + 300]
        path = tmp_path / f"{start}.{suffix}"
        if suffix == "parquet":
            pq.write_table(shard, path, row_group_size=70)
        else:
            lines = "".join(json.dumps(row) + "\n" for row in shard.to_pylist())
            path.write_bytes(gzip.compress(lines.encode()))
    table = sw.open_table(tmp_path).filter(col("score") >= 3)
    fields = {"id": Field(source=col("text").tokenize(tokenizer), packed=True)}
    options = {"pack_to": 64, "packing": "wrapped", "batch_size": 2, "uneven": "allow"}
    options |= {"shuffle": True, "shuffle_buffer": 100, "world_size": 2}

    def ranks():
        return [sw.Loader(table, fields, rank=rank, **options) for rank in range(2)]

    whole = in_turn(ranks())
    found = np.concatenate([batch["id"].ravel() for batch in whole])
    kept = [words for words, score in zip(documents, scores, strict=True) if (score or 0) >= 3]
    assert np.array_equal(np.sort(found[found > 0]), np.concatenate(kept))
    for steps in [1, 9, 17]:
        first = ranks()
        head = in_turn(first, steps)
        assert ids(head + in_turn(resumed(ranks(), first))) == ids(whole)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("parts", [3, 4, 70])
def test_collect_keeps_the_order_of_many_parts_and_raises_the_first_error(parts, tmp_path):
    pq.write_table(pa.table({"n": range(parts * 5)}), tmp_path / "t.parquet", row_group_size=5)
    table, n = sw.open_table(tmp_path / "t.parquet"), sw.col("n")
    assert np.array_equal(table.filter(n % 3 == 0).collect()["n"], range(0, parts * 5, 3))
    with pytest.raises(ValueError, match="row 7:"):
        table.with_columns(m=1 // (n % 8 - 7)).collect()
