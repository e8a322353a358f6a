"""Writes the inputs that the fuzzer starts from into .crate/corpus, mostly from the test corpus."""

import io
import struct
import sys
from pathlib import Path
from typing import Any

import skimage.data
from PIL import Image

HERE = Path(__file__).parent
FILES = sorted(path for path in (HERE.parent / "tests/corpus").rglob("*") if path.is_file())
METADATA = [
    b'{"shape":[2,3],"permutation":[1,0],"permutations":null,"dim_names":["a","b"]}',
    b'{"uniform_shape":[null,null,null],"permutation":[2,0,1]}',
    b"[2,3]",
    b"3",
    b'[[null,3],"float32"]',
    b'{"datatype":{"FixedShapeTensor":["Float32",[2,3]]}}',
    b'{"FixedShapeImage":["RGB",1,2]}',
    b'{"Embedding":["Float32",6]}',
    b'{"Tensor":"Float32"}',
    b'{"Image":"RGB"}',
    b'{"dtype":"float32","shape":[6]}',
]


def contents(*suffixes: str) -> list[bytes]:
    return [path.read_bytes() for path in FILES if path.suffix in suffixes]


def jpegs() -> list[bytes]:
    """Small files of each sampling and way of coding."""
    photo = Image.fromarray(skimage.data.astronaut()).resize((45, 37))
    turned = Image.Exif()
    turned[274] = 6
    codings: list[dict[str, Any]] = [
        {"quality": 30},
        {"quality": 100, "optimize": True},
        {"restart_marker_blocks": 2, "exif": turned},
        {"progressive": True},
    ]
    files = []
    for mode, subsampling in [("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0), ("CMYK", 0)]:
        for coding in codings:
            file = io.BytesIO()
            photo.convert(mode).save(file, "JPEG", subsampling=subsampling, **coding)
            files.append(file.getvalue())
    return files


def clips() -> list[bytes]:
    """Short files of each format, as the damage test has them."""
    sys.path.append(str(HERE.parent / "tests/tools"))
    from audio_tools import one_of_every_kind

    return list(one_of_every_kind(0.2).values())


SEEDS = {
    "audio": [bytes([at % 8, 20]) + file for at, file in enumerate(clips())],
    "jpeg": [bytes([90, 60, 120, 200, 4 + at % 3]) + file for at, file in enumerate(jpegs())],
    "npy_header": [b"\0" + data[10:].partition(b"\n")[0] + b"\n" for data in contents(".npy")],
    "safetensors_index": [
        *(path.read_bytes() for path in FILES if path.name.endswith(".index.json")),
        b'{"__metadata__":{"k":"v"},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}',
        b'{"b":{"dtype":"F4","shape":[48],"data_offsets":[0,24]}}',
    ],
    "shape_info": [struct.pack("<8q", 2, 2, 3, 3, 1, 8192, 1, 99) + b"\1"],
    "table_file": contents(".arrow", ".arrows", ".feather", ".parquet"),
    "tensor_metadata": [
        bytes([extension, storage]) + text
        for extension in range(8)
        for storage in range(4)
        for text in METADATA
    ],
}

for target, seeds in SEEDS.items():
    folder = HERE / ".crate/corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (folder / f"seed-{index}").write_bytes(seed)
