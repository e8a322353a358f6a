"""Ray on two nodes. `test_ray.py` runs these; by hand, use
`with-local-ray with-local-s3 pytest` on this file."""

import os
import threading
import time

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from column_tools import assert_rows, rows_of
from corpus_tools import write
from ray.cluster_utils import Cluster
from shard_tools import noise_of, numbered_tar, write_megatron

import stridewise as sw
import stridewise.ray as swr

RNG = np.random.default_rng(0)
# The first shard's rows have one shape, so its Arrow type differs from the others'.
ROWS = [RNG.normal(5, 2, (4 if n < 10 else n % 7 + 1, 3)).astype("float32") for n in range(60)]
FIELDS = {"id": sw.Field(), "x": sw.Field(pad_to=7, lengths="frames")}


@pytest.fixture(scope="module")
def cluster():
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        pytest.fail("Ray may start only under tests/with-local-ray")
    node = {"num_cpus": 1, "object_store_memory": 200 << 20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    cluster.add_node(**node)
    ray.init(address=cluster.address, log_to_driver=False)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(scope="module")
def shards(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for start in range(0, 60, 10):
        ids = np.arange(start, start + 10)
        table = {"id": ids, "x": ROWS[start : start + 10], "name": [f"row {n}" for n in ids]}
        sw.write_table(table, folder / f"{start}.parquet")
    return folder


def assert_padded(batches):
    """That the batches hold every row once, in order."""
    ids = []
    for batch in batches:
        for n, x, frames in zip(batch["id"].tolist(), batch["x"], batch["frames"], strict=True):
            assert frames == len(ROWS[n])
            assert np.array_equal(x, np.pad(ROWS[n], [(0, 7 - len(ROWS[n])), (0, 0)]))
            ids.append(n)
    assert ids == list(range(60))


def assert_stats(found):
    values = np.concatenate(ROWS).astype("float64")
    assert found.count.tolist() == [len(values)] * 3
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(getattr(found, name), getattr(values, name)(0), rtol=1e-6)


def test_files_go_to_a_dataset_and_back(shards, tmp_path):
    dataset = swr.read_table(shards).materialize()
    rows = dataset.take_all()
    assert [row["name"] for row in rows] == [f"row {n}" for n in range(60)]
    assert all(np.array_equal(row["x"], x) for row, x in zip(rows, ROWS, strict=True))

    swr.write_table(dataset, tmp_path, format="parquet", dialect="list")
    assert pq.read_table(tmp_path)["x"].to_pylist() == [row.tolist() for row in ROWS]
    with pytest.raises(FileExistsError, match="not empty"):
        swr.write_table(dataset, tmp_path)
    with pytest.raises(KeyError, match="absent"):
        swr.read_table(shards, columns=["absent"])


@pytest.mark.usefixtures("cluster")
def test_raw_corpora_go_to_a_dataset(tmp_path):
    def column(source, name, **options):
        batches = swr.read_table(source, **options).iter_batches(
            batch_format="pyarrow", batch_size=None
        )
        return [value for batch in batches for value in batch[name].to_pylist()]

    # The large file is shared among tasks, and the small one alone would show other types.
    write(tmp_path / "lines/0.jsonl", [{"id": n + 0.5, "pad": "x" * 9000} for n in range(2000)])
    write(tmp_path / "lines/1.json.gz", [{"id": 7}])
    assert column(tmp_path / "lines", "id") == [n + 0.5 for n in range(2000)] + [7]
    assert column(write(tmp_path / "a.json", '[{"id": 1}, {"id": 2}]'), "id") == [1, 2]
    options = {"separator": ";", "quote_char": None, "names": ["id", "text"]}
    assert column(write(tmp_path / "a.csv", '1;"a\n2;b'), "text", **options) == ['"a', "b"]
    assert column(write(tmp_path / "a.tsv.zst", "id\tzip\n1\t007"), "zip") == ["007"]
    shard = write(tmp_path / "a.tar", numbered_tar(range(3), 2000))
    assert [row["bin"] for row in swr.read_table(shard).take_all()] == [
        noise_of(n, 2000) for n in range(3)
    ]
    documents = swr.read_table(write_megatron(tmp_path / "ids", [[[1, 2], [3]], [[4]]])).take_all()
    assert [list(row["input_ids"]) for row in documents] == [[1, 2, 3], [4]]


def test_nodes_read_and_write_a_bucket(shards, bucket):
    source = bucket.put_folder("in", shards)
    options = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    dataset = swr.read_table(source, storage_options=options)
    swr.write_table(dataset, f"{bucket.url}/out/", format="parquet", storage_options=options)
    assert_padded(sw.Loader(sw.read_table(f"{bucket.url}/out"), FIELDS, batch_size=16))
    with pytest.raises(FileExistsError, match="not empty"):
        swr.write_table(dataset, source)


def test_secrets_reach_the_workers(shards, bucket):
    source = bucket.put_folder("in", shards)
    names = {"key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY"}
    options = {name: os.environ[variable] for name, variable in names.items()}
    options["endpoint_url"] = os.environ["AWS_ENDPOINT_URL"]
    assert len(swr.read_table(source, storage_options=options).take_all()) == 60
    loader = sw.Loader(sw.open_table(source, storage_options=options), FIELDS, batch_size=16)
    assert_padded(ray.get(ray.remote(lambda loader: list(loader)).remote(loader)))


def test_paths_in_a_table_from_a_url_are_not_followed(cluster, bucket):
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    rows = pa.table({"image": pa.array([{"path": __file__}] * 2, kind)})
    sw.write_table(rows, f"{bucket.url}/a.parquet")
    options = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    dataset = swr.read_table(bucket.url, storage_options=options).repartition(2)
    with pytest.raises(ValueError, match="path is not followed"):
        one_batch(dataset, {"x": sw.Field(source=sw.col("image").decode_image())})


def test_a_job_that_fails_leaves_no_shards(shards, tmp_path):
    def fail_late(batch):
        if 59 in batch["id"]:
            while not list(tmp_path.glob("part-*")):
                time.sleep(0.05)
            raise KeyError("the last block")
        return batch

    with pytest.raises(Exception, match="the last block"):
        swr.write_table(swr.read_table(shards).map_batches(fail_late), tmp_path)
    assert not list(tmp_path.glob("part-*"))


def test_dtypes_that_arrow_lacks_and_null_rows_pass_through(cluster, tmp_path):
    columns = {"a": rows_of([(2, 2), (1, 3)] * 3, "bfloat16"), "b": rows_of([(2,), None] * 3)}
    swr.write_table(swr.from_table(columns, blocks=3).repartition(2), tmp_path)
    table = sw.read_table(tmp_path)
    for name, rows in columns.items():
        assert_rows(table[name], rows)


def test_a_collator_batches_a_dataset(shards):
    dataset = swr.read_table(shards, columns=["id", "x"]).materialize()
    collator = sw.Collator(FIELDS, format="torch")
    for collate_fn in (swr.collate_fn(collator), collator):
        assert_padded(dataset.iter_torch_batches(batch_size=16, collate_fn=collate_fn))
    for form in ("pyarrow", "numpy", "pandas"):
        mapped = dataset.map_batches(sw.Collator(FIELDS), batch_size=16, batch_format=form)
        assert_padded(mapped.iter_batches(batch_size=16))


def one_batch(dataset, fields, device=None):
    collate = swr.collate_fn(sw.Collator(fields, format="torch"), device=device)
    (batch,) = dataset.iter_torch_batches(batch_size=100, collate_fn=collate)
    return batch


def test_shards_that_ray_joins_keep_their_shapes_and_widths(cluster, tmp_path):
    for part, (shape, dtype) in enumerate([((2, 3), "int8"), ((3, 2), "int32")]):
        (tmp_path / f"part={part}").mkdir()
        columns = {"x": rows_of([shape] * 2, "bfloat16"), "n": np.ones((2, 1), dtype)}
        sw.write_table(columns, tmp_path / f"part={part}" / "t.arrow")
    fields = {"x": sw.Field(shapes="shapes"), "n": sw.Field(), "part": sw.Field()}
    dataset = swr.read_table(tmp_path).materialize()
    batch = one_batch(dataset, fields)
    assert batch["shapes"].tolist() == [[2, 3], [2, 3], [3, 2], [3, 2]]
    assert batch["part"].tolist() == [0, 0, 1, 1]
    assert dataset.select_columns(["n"]).take_batch(1)["n"].dtype == np.int32


def test_lists_stay_lists_and_reach_the_device_that_is_named(cluster):
    dataset = swr.from_table({"boxes": rows_of([(2, 4), (1, 4)]), "name": ["a", "b"]})
    lists = {"boxes": sw.Field(as_list=True)}
    with pytest.warns(UserWarning, match="device"):
        assert [boxes.shape for boxes in one_batch(dataset, lists)["boxes"]] == [(2, 4), (1, 4)]
    batch = one_batch(dataset, lists | {"x": sw.Field(source="boxes"), "name": sw.Field()}, "meta")
    assert batch["x"].is_meta and batch["boxes"][1].is_meta and batch["name"] == ["a", "b"]


def test_a_dataset_without_rows_keeps_its_columns(cluster, tmp_path):
    swr.write_table(swr.from_table(sw.Table({"x": ROWS})[:0]), tmp_path / "first")
    swr.write_table(swr.read_table(tmp_path / "first"), tmp_path / "second", format="parquet")
    for folder in ["first", "second"]:
        table = sw.read_table(tmp_path / folder)
        assert (len(table), table.tensor_names) == (0, ["x"])


def test_a_large_file_is_shared_out_by_its_row_groups(cluster, tmp_path):
    values = np.repeat(np.arange(8, dtype="int8"), 1 << 20).reshape(8, -1)
    sw.write_table({"x": values}, tmp_path / "t.parquet", batch_bytes=2 << 20)
    dataset = swr.read_table(tmp_path / "t.parquet")
    assert np.array_equal(dataset.take_batch(8)["x"], values)
    assert "4 tasks executed" in dataset.materialize().stats()
    sw.write_table({"x": values[:1]}, tmp_path / "t.parquet")
    with pytest.raises(OSError, match="changed"):
        dataset.take_all()


def test_stats_are_merged_over_the_blocks(shards):
    dataset = swr.read_table(shards)
    assert_stats(swr.stats(dataset, "x", channel_axis=-1))
    assert swr.stats(dataset.filter(lambda row: False), "x").count == 0


def test_the_object_store_is_read_without_a_copy(cluster):
    (weights,) = rows_of([(64, 8192)], "bfloat16")
    rows = rows_of([(n, 10**5) for n in range(1, 15)], "uint8")
    stored = ray.put({"weights": sw.asarray(weights), "rows": sw.Column(rows)})
    ray.get(stored)
    before = psutil.Process().memory_full_info().uss
    copies = [ray.get(stored) for _ in range(10)]
    assert psutil.Process().memory_full_info().uss - before < weights.nbytes

    @ray.remote
    def contents(found):
        return str(found["weights"].dtype), [
            t.tobytes() for t in [found["weights"], *found["rows"]]
        ]

    expected = "bfloat16", [array.tobytes() for array in [weights, *rows]]
    assert ray.get(contents.remote(stored)) == ray.get(contents.remote(copies[-1])) == expected


def test_results_survive_the_loss_of_a_node(cluster, shards, tmp_path):
    """This comes last, since it leaves one node."""
    (doomed,) = cluster.worker_nodes
    doomed_id, stuck = doomed.node_id, tmp_path / "stuck"

    def stall_on_the_doomed_node(batch):
        if ray.get_runtime_context().get_node_id() == doomed_id:
            stuck.touch()
            time.sleep(600)
        while not stuck.exists():
            time.sleep(0.05)
        return batch

    def kill():
        while not stuck.exists():
            time.sleep(0.05)
        cluster.remove_node(doomed, allow_graceful=False)

    killer = threading.Thread(target=kill, daemon=True)
    killer.start()
    stalled = swr.read_table(shards).map_batches(stall_on_the_doomed_node, batch_format="pyarrow")
    swr.write_table(stalled, tmp_path / "copy")
    killer.join()
    assert_padded(sw.Loader(sw.read_table(tmp_path / "copy"), FIELDS, batch_size=16))
    assert_stats(swr.stats(swr.read_table(tmp_path / "copy"), "x", channel_axis=-1))
