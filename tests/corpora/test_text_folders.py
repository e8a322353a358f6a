"""Which files of a folder are a table of text, and the routes that read one."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import refusal, run, run_json
from corpus_tools import documents, json_lines, loaded_ids, read, scanned, write
from PIL import Image

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def ids(source, **options):
    return [row["id"] for row in read(source, **options)]


def test_a_folder_is_its_shards_in_natural_order_without_its_descriptions():
    for number, ending in [(10, "jsonl"), (2, "json.gz"), (1, "ndjson.zst")]:
        write(f"d/part-{number}.{ending}", [{"id": number}])
    for name in ["dataset_info.json", "metadata.json", "README.md", "_SUCCESS"]:
        write(f"d/{name}", '{"id": -1}')
    assert ids("d") == ids("d/*") == [1, 2, 10]


def test_text_beside_parquet_is_read_only_by_format():
    write("d/a.jsonl", [{"id": 1}])
    pq.write_table(pa.table({"id": [2]}), "d/b.parquet")
    assert (ids("d"), ids("d", format="jsonl")) == ([2], [1])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.parquet", "a.tar"], 'format="parquet" or format="tar"'),
        (["a.csv", "b.jsonl"], 'format="csv" or format="jsonl"'),
        (["a.jsonl", "summary.json"], 'format="jsonl" or format="json"'),
        (["a.jsonl", "a.jsonl.gz"], "the same rows"),
        (["a.csv", "a (1).csv"], "backup copy"),
        (["a.jsonl", "b.jsonl.xz"], "another codec"),
        (["c4-train.00000-of-00002.json.gz"], "00001-of-00002"),
        (["train.jsonl.gz", "test.jsonl.gz"], "split="),
    ],
)
def test_a_folder_that_is_not_one_table_raises(names, cause):
    for name in names:
        write(f"d/{name}", [{"id": 1}])
    with pytest.raises((ValueError, OSError), match=cause):
        sw.open_table("d")


def test_a_list_has_one_format():
    with pytest.raises(ValueError, match="two formats"):
        sw.open_table([write("a.csv", "id\n1"), write("b.jsonl", [{"id": 2}])])


def test_format_overrides_the_extension():
    write("d/0.txt", "id\n1")
    write("d/1.txt.gz", "id\n2")
    write("d/README.txt", "no rows")
    assert ids("d", format="csv") == [1, 2]
    assert ids(write("lines.csv", [{"id": 3}]), format="jsonl") == [3]
    with pytest.raises(sw.FormatError, match="pass format="):
        sw.open_table("d/0.txt")


def test_parquet_is_known_by_its_contents_under_any_name():
    pq.write_table(pa.table({"id": [2]}), "a.csv")
    assert ids("a.csv") == [2]


def test_splits_cards_and_partitions_apply_to_text():
    write("d/lang=de/c4-train.00000-of-00001.json.gz", [{"id": 1}])
    write("d/lang=de/c4-validation.00000-of-00001.json.gz", [{"id": 2}])
    assert read("d", split="validation") == [{"id": 2, "lang": "de"}]
    card = (
        "---\nconfigs:\n- config_name: x\n  data_files:\n  - {split: s, path: '*/*train*'}\n---\n"
    )
    write("d/README.md", card)
    assert ids("d", split="s") == [1]


def test_opening_counts_no_rows():
    table = sw.open_table(write("a.jsonl", documents(5)))
    assert table.column_names == ["id", "text", "score", "ok", "ids", "meta"]
    with pytest.raises(TypeError, match="count"):
        len(table)


def test_a_pickle_keeps_the_options():
    options = {"format": "csv", "separator": "|", "names": ["id", "x"]}
    table = sw.open_table(
        write("a.txt", "01|a\n02|b"), schema=pa.schema({"id": pa.int8()}), **options
    )
    assert loaded_ids(pickle.loads(pickle.dumps(table))) == [1, 2]


def test_a_scan_gives_batches_of_exact_sizes_across_files():
    write("d/0.csv", "id\n1\n2\n3")
    write("d/1.csv", "id\n4\n5")
    assert [len(table) for table in sw.scan_table("d", batch_rows=2)] == [2, 2, 1]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.zst"])
def test_text_is_read_from_a_web_server(name, web):
    rows = documents(500)
    write(web.folder / name, rows)
    assert read(f"{web.url}/{name}") == scanned(f"{web.url}/{name}", batch_bytes=9000) == rows


def test_a_folder_of_text_is_read_from_a_bucket(bucket):
    for number in range(3):
        write(f"d/{number}.jsonl.gz", [{"id": number}])
    assert ids(bucket.put_folder("d", "d")) == [0, 1, 2]


def test_the_command_converts_text_with_the_types_of_all_rows():
    rows = [{"id": number, "pad": "x" * 1000} for number in range(1200)] + [{"id": 0.5, "new": 1}]
    run("convert", write("a.jsonl.gz", rows), "a.parquet")
    assert pq.read_table("a.parquet").equals(pa.Table.from_struct_array(pa.array(rows)))
    report = run_json("info", "a.jsonl.gz")
    assert (report["format"], report["rows"]) == ("json_lines", 1201)


def test_the_command_takes_a_separator_and_names():
    write("a.csv", "1;a\n2;b\n")
    report = run_json("head", "a.csv", "--separator", ";", "--names", "id,name", "-n", 1)
    assert (report["rows"], report["head"]) == (2, [{"id": 1, "name": "a"}])
    assert "--separator ';'" in refusal("head", "a.csv")


def test_head_of_a_large_file_reads_only_its_start():
    write("a.jsonl", json_lines([{"id": 1, "pad": "x" * 1000}]) * 17_000 + b"broken")
    assert run_json("head", "a.jsonl", "--only", "id", "-n", 1) == json.loads(
        '{"kind": "table", "rows": null, "head": [{"id": 1}]}'
    )


def test_the_command_streams_batches_from_text():
    write("a.jsonl", [{"ids": [number] * 3} for number in range(8)])
    run("batch", "a.jsonl", "out", "--batch-size", 4, "--shuffle", "--shuffle-buffer", 4)
    batches = [sw.load(path)["ids"].numpy() for path in Path("out").glob("*.safetensors")]
    assert sorted(np.concatenate(batches)[:, 0]) == list(range(8))


def test_the_command_takes_a_folder_of_images_with_a_csv_for_images():
    write("d/metadata.csv", "file_name\na.png\nb.png\n")
    Image.new("RGB", (2, 2)).save("d/a.png")
    assert run_json("info", "d")["format"] == "images"
    assert run_json("info", "d", "--format", "csv")["rows"] == 2
