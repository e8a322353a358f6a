"""The raw corpora, computed rows and steps that releases record from 0.3.0 on."""

import gzip
import io
import itertools
import json
import tarfile

import numpy as np
import pyarrow as pa

import stridewise as sw

SHARD_ROWS = 40
# A run's states are saved after this many batches of each rank.
STOP = 2
WORDS = ["<unk>", "user", "assistant", "<end>", *map(str, range(10))]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content }} <end>{% endgeneration %} {% else %}{{ m.content }} <end> {% endif %}"
    "{% endfor %}"
)


def text_of(row):
    return " ".join(str((row + n) % 10) for n in range(row * row % 7 + 1))


def write_files(folder):
    """Rows 0 to 39 are in gzipped JSON Lines, and each further 40 in JSON Lines, CSV and tar."""
    folder.mkdir()
    zipped, plain, csv, tar = (range(n * SHARD_ROWS, (n + 1) * SHARD_ROWS) for n in range(4))

    def lines(rows):
        return "".join(json.dumps({"cls": row, "txt": text_of(row)}) + "\n" for row in rows)

    (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines(zipped).encode(), mtime=0))
    (folder / "b.jsonl").write_text(lines(plain))
    (folder / "c.csv").write_text("".join(f"{row};{text_of(row)}\n" for row in csv))
    with tarfile.open(folder / "d.tar.gz", "w:gz") as archive:
        for row in tar:
            for extension, contents in [("cls", str(row)), ("txt", text_of(row))]:
                member = tarfile.TarInfo(f"{row}.{extension}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents.encode()))
    np.arange(500, dtype="uint16").tofile(folder / "e.bin")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"}
    split = {"type": "WhitespaceSplit"}
    definition = {"version": "1.0", "added_tokens": [], "pre_tokenizer": split, "model": model}
    (folder / "words.json").write_text(json.dumps(definition))


def lazy_tables(place):
    schema = pa.schema({"cls": pa.int64(), "txt": pa.string()})
    plain = sw.open_table(f"{place}/b.jsonl", schema=schema)
    runs = sw.open_tokens(f"{place}/e.bin", 9, dtype="uint16", stride=8)
    first = sw.col("input_ids").slice(0, 1).cast("int64")
    return {
        "gzip": sw.open_table(f"{place}/a.jsonl.gz"),
        "filtered": plain.filter(sw.col("cls") % 3 != 0).slice(2),
        "csv": sw.open_table(f"{place}/c.csv", separator=";", names=["cls", "txt"]),
        "tar": sw.open_table(f"{place}/{{d,d}}.tar.gz").select(["cls", "txt"]),
        "tokens": runs.with_columns(cls=first),
    }


def sources(folder):
    tables, ids = lazy_tables(folder), sw.col("txt").tokenize(folder / "words.json")
    del tables["tokens"]
    mixed = {name: tables[name] for name in ["gzip", "csv"]}
    schedule = [(0, {"gzip": 3, "csv": 1}), (60, {"gzip": 1, "csv": 1})]
    return tables | {"mix": sw.Mix(mixed, weights=schedule, by=ids)}


def loader(folder, source, options):
    ids = sw.col("txt").tokenize(folder / "words.json")
    fields = {"cls": sw.Field(), "ids": sw.Field(source=ids, packed="pack_to" in options)}
    if "group_by" in options:
        options = options | {"group_by": sw.col("cls") % options["group_by"]}
    return sw.Loader(source, fields, **options)


def rows_in(batches):
    return sorted(row for batch in batches for row in batch["cls"].tolist())


def runs(folder):
    """For many options, both ranks' states, and the rows that the ranks went on to give."""
    batchings = [
        {"batch_size": 3},
        {"batch_size": 3, "group_by": 2},
        {"max_tokens": 12, "bucket_by": "ids", "bucket_pool": 8},
        {"batch_size": 1, "pack_to": 9},
    ]
    found = []
    for (name, source), batching in itertools.product(sources(folder).items(), batchings):
        options = batching | {"shuffle": True, "seed": 5, "shuffle_buffer": 10, "lanes": 4}
        options |= {"steps": 5} if name == "mix" else {"uneven": "allow"}
        run = {"source": name, "options": options, "states": [], "rest": []}
        for rank in range(2):
            stopped = loader(folder, source, options | {"rank": rank, "world_size": 2})
            batches = iter(stopped)
            list(itertools.islice(batches, STOP))
            run["states"].append(stopped.state_dict())
            run["rest"] = sorted(run["rest"] + rows_in(batches))
        found.append(run)
    return found


def draws():
    """What each random step makes of a few rows."""
    pixels = (np.arange(4 * 6 * 5 * 3) * 37 % 256).astype("uint8").reshape(4, 6, 5, 3)
    table = {"x": np.arange(40).reshape(4, 10), "image": pixels}
    x, image = sw.col("x"), sw.col("image")
    steps = {
        "sample": x.sample(3),
        "mask": x.random_mask(0, 4, count=2),
        "jitter": image.color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8),
        "grey": image.grayscale(p=0.5).solarize(p=0.5).gaussian_blur(3),
        "policies": image.rand_augment().trivial_augment(),
        "erase": image.random_erase(p=1, value="random"),
        "views": image.random_crop((2, 2)).views(2),
    }
    fields = {name: sw.Field(source=step) for name, step in steps.items()}
    (batch,) = sw.Loader(table, fields, batch_size=4, shuffle=True, seed=5)
    return {name: values.tolist() for name, values in batch.items()}


def expressions(folder):
    """Every step that 0.2.0 lacks, with arguments other than its defaults."""
    x, image, words = sw.col("x"), sw.col("image").decode_image(), folder / "words.json"
    chat = sw.col("messages").chat(words, template=TEMPLATE, tools="tools")
    wave = sw.col("path").read_bytes("clips").decode_audio(8000, offset=0.5, duration="seconds")
    covered = image.resize("size", cover=True).random_crop("size").center_crop((None, 4))
    coloured = covered.color_jitter(0.1, (0.5, 1), 0.2, 0.3, p=0.5, key=1).grayscale(p=0.1)
    return [
        ((1 - x) * 2.5 / x // 3 % 4 + np.float32(1)).abs().log().log1p().sqrt().clip(0, x),
        ~((x == 1) | (x != "a") & (x < 2) | (x <= 3) | (x > 4) | (-x >= 5)) | x.is_null(),
        sw.stack([x.hash(9, seed=1), x.lookup(["a", "b"], default=2), x.is_in([1, 2]), x.len()]),
        x.fill_null("none").window([0, 1], within="id", edge="drop").sample(2, key=1),
        ("a" + x + x).fill_null(sw.col("y")),
        x.apply(np.negative, as_="torch", threads=1),
        sw.col("txt").tokenize(words, add_special_tokens=False),
        chat.where(chat.assistant_mask(), -100),
        coloured.solarize(9, p=0.2).gaussian_blur((3, 5), (1, 2), p=0.3).pad((1, 2), (3, 4, 5)),
        image.rand_augment(3, 4, key=2).trivial_augment(key=3).views(2, key=4),
        image.random_erase(p=0.1, scale=(0.1, 0.2), ratio=(1, 2), value="random", key=5),
        wave.pad_to(99, 1).log_mel(8, style="kaldi").random_mask(1, 2, count=3, value=4, key=6),
    ]


def picklable(folder, url):
    tables = lazy_tables(url)
    mixed = {name: tables[name] for name in ["gzip", "csv"]}
    schedule = [(0, {"gzip": 1, "csv": 0}), (4, {"gzip": 0, "csv": 1})]
    options = {"batch_size": 4, "lanes": 1, "bad_rows": "drop", "group_by": 1}
    started = loader(folder, tables["gzip"], options)
    next(iter(started))
    return {
        "LazyTable": tables,
        "Mix": sw.Mix(mixed, weights=schedule, by=sw.col("txt").slice(0, 1)),
        "Expr": expressions(folder),
        "Loader": started,
        "withheld": sw.open_table(f"{url}/b.jsonl", storage_options={"token": "made-up"}),
    }
