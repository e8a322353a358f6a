"""The package works with only the dependencies that it declares: NumPy and ml_dtypes."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import stridewise as sw

JOB = """
import importlib.util, pickle
import numpy as np
import stridewise as sw

assert not any(map(importlib.util.find_spec, ["PIL", "fsspec", "pyarrow", "torch"]))

sw.write_table({"ids": [[1, 2], [3]], "text": ["a", "b"]}, "rows.parquet")
table = pickle.loads(pickle.dumps(sw.open_table("rows.parquet")))
mix = sw.Mix({"lazy": table.map(lambda piece: piece)}, weights={"lazy": 1})
ids = sw.Field(source=sw.concat_list(["ids", 9]), packed=True)
loader = sw.Loader(mix, {"ids": ids}, pack_to=5, packing="wrapped", batch_size=1, steps=1)
loader.load_state_dict(loader.state_dict())
print([batch["ids"].tolist() for batch in loader], table[1]["text"])

pixels = sw.col("bytes").decode_image().resize((1, 1)).apply(np.ravel)
fields = {"pixels": sw.Field(source=pixels, dtype="bfloat16")}
[batch] = sw.Loader(sw.open_files("*.png"), fields, batch_size=1)
sw.save("pixels.safetensors", batch)
print(np.asarray(sw.load("pixels.safetensors")["pixels"]).tolist())
"""


@pytest.fixture
def run_bare(tmp_path):
    """Runs Python with nothing to import but the standard library and the three packages."""
    site = tmp_path / "site"
    site.mkdir()
    for package in (ml_dtypes, np, sw):
        folder = Path(package.__file__).parent
        (site / folder.name).symlink_to(folder)

    def run(*arguments):
        command = [sys.executable, "-S", "-B", *arguments]
        options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}
        return subprocess.run(command, **options, capture_output=True, text=True, check=False)

    return run


def test_tables_streams_images_and_the_command_need_nothing_else(run_bare, tmp_path):
    Image.new("RGB", (4, 4), (10, 20, 30)).save(tmp_path / "flat.png")
    done = run_bare("-c", JOB)
    assert (done.stderr, done.stdout) == ("", "[[[1, 2, 9, 3, 9]]] b\n[[10.0, 20.0, 30.0]]\n")
    assert "ids" in run_bare("-m", "stridewise", "info", "rows.parquet").stdout


@pytest.mark.parametrize(
    ("code", "missing"),
    [
        ("import stridewise.torch", "torch"),
        ("sw.Collator({'a': sw.Field()}, format='torch')({'a': [1]})", "torch"),
        ("sw.open_table('memory://rows')", "fsspec"),
    ],
)
def test_what_needs_another_package_names_it(run_bare, code, missing):
    report = run_bare("-c", f"import stridewise as sw; {code}").stderr
    assert re.search(f"^(Import|ModuleNotFound)Error: .*{missing}", report, re.MULTILINE), report
