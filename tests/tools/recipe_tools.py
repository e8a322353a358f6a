"""One corpus of captioned pictures and clips in three formats, and a whole recipe over their Mix.

Everything in a row follows from its id, so a batch is checked without the files.
"""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from PIL import Image
from shard_tools import tar_of

import stridewise as sw

FORMATS = ["parquet", "jsonl.gz", "tar"]
# The filter drops the rows whose id is a multiple of this.
DROPPED_EVERY = 7
# Rows share this many pictures and clips.
KINDS = 20
WORDS = 50


def words_of(row):
    return (row + np.arange(1 + row * 7919 % 200)) % WORDS


def picture_of(kind):
    Image.new("RGB", (40 + kind, 48), (10 * kind,) * 3).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def clip_of(kind):
    soundfile.write(file := io.BytesIO(), np.zeros(480 * (kind + 1)), 48000, format="FLAC")
    return file.getvalue()


def write_tokenizer(path):
    """Its id for the word `w7` is 7."""
    model = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(WORDS)}, "unk_token": "w0"}
    definition = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    path.write_text(json.dumps(definition | {"added_tokens": []}))


def write_corpus(folder, shards, shard_rows):
    """That many shards of each format."""
    folder = Path(folder)
    write_tokenizer(folder / "words.json")
    media = [{"jpg": picture_of(kind), "flac": clip_of(kind)} for kind in range(KINDS)]
    for kind, files in enumerate(media):
        for extension, contents in files.items():
            (folder / f"{kind}.{extension}").write_bytes(contents)

    for shard, format in enumerate(FORMATS * shards):
        ids = range(shard * shard_rows, (shard + 1) * shard_rows)
        rows = [{"cls": row, "txt": " ".join(f"w{n}" for n in words_of(row))} for row in ids]
        path = folder / f"part-{shard}.{format}"
        if format == "jsonl.gz":
            # JSON holds no bytes, so these rows name their files.
            for row in rows:
                row |= {name: f"{row['cls'] % KINDS}.{name}" for name in media[0]}
            path.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
            continue
        rows = [row | media[row["cls"] % KINDS] for row in rows]
        if format == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=64)
        else:
            path.write_bytes(tar_of(member for row in rows for member in members_of(row)))


def members_of(row):
    for name, value in row.items():
        yield f"{row['cls']}.{name}", value if isinstance(value, bytes) else str(value).encode()


def mix_of(folder, **options):
    sources = {format: sw.open_table(f"{folder}/*.{format}", **options) for format in FORMATS}
    named = {name: sw.col(name).read_bytes(base=str(folder)) for name in ["jpg", "flac"]}
    sources["jsonl.gz"] = sources["jsonl.gz"].with_columns(**named)
    is_kept = sw.col("cls") % DROPPED_EVERY != 0
    kept = {name: rows.filter(is_kept) for name, rows in sources.items()}
    return sw.Mix(kept, weights=dict.fromkeys(FORMATS, 1))


def recipe_fields(local_folder):
    picture = sw.col("jpg").decode_image().random_resized_crop(16).random_flip().gaussian_blur(3)
    features = sw.col("flac").decode_audio(16000).log_mel(8)
    tokens = sw.col("txt").tokenize(f"{local_folder}/words.json")
    return {
        "id": sw.Field(source="cls"),
        "tokens": sw.Field(source=tokens, lengths="lengths"),
        "pixels": sw.Field(source=picture),
        "features": sw.Field(source=features, lengths="frames"),
    }


def checked_ids(batches):
    found = []
    for batch in batches:
        ids = batch["id"]
        for row, tokens, length in zip(ids, batch["tokens"], batch["lengths"], strict=True):
            assert np.array_equal(tokens[:length], words_of(row))
        assert np.abs(batch["pixels"].mean(axis=(1, 2, 3)) - ids % KINDS * 10).max() < 2
        assert np.array_equal(batch["frames"], ids % KINDS + 1)
        assert (ids % DROPPED_EVERY).all()
        found += ids.tolist()
    return found
