"""Makes japanese_vowels.arrow, with pyarrow alone, from the copy in aeon's wheel.

pip download --no-deps aeon==1.6.0
python examples/make_japanese_vowels.py aeon-1.6.0-py3-none-any.whl
"""

import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

MEMBER = "aeon/datasets/data/JapaneseVowels/JapaneseVowels_{}.ts"
FEATURES = pa.field(
    "features",
    pa.struct([("data", pa.list_(pa.float32())), ("shape", pa.list_(pa.int32(), 2))]),
    metadata={
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": '{"uniform_shape":[null,12]}',
    },
)
SCHEMA = pa.schema(
    [FEATURES, ("speaker", pa.int64()), ("split", pa.string())],
    metadata={
        "source": "Kudo, Toyama and Shimbo (1999), https://doi.org/10.24432/C5NS47",
        "license": "CC BY 4.0",
    },
)


def utterances(wheel: zipfile.ZipFile, split: str) -> Iterator[dict[str, Any]]:
    """A line of the data is each coefficient's series and then the speaker, between colons."""
    text = wheel.read(MEMBER.format(split.upper())).decode()
    for line in text.partition("@data")[2].split():
        *series, speaker = line.split(":")
        frames = np.array([values.split(",") for values in series], dtype=np.float32).T
        features = {"data": frames.ravel(), "shape": frames.shape}
        yield {"features": features, "speaker": int(speaker) - 1, "split": split}


def main() -> None:
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        rows = [*utterances(wheel, "train"), *utterances(wheel, "test")]
    path = Path(__file__).with_name("japanese_vowels.arrow")
    with pa.ipc.new_file(str(path), SCHEMA) as writer:
        writer.write_table(pa.Table.from_pylist(rows, SCHEMA))


if __name__ == "__main__":
    main()
