"""Runs the command as a user would, and makes its inputs with other libraries."""

import contextlib
import json
import os
import pty
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

CORPUS = Path(__file__).parents[1] / "corpus"
VOWELS = Path(__file__).parents[2] / "examples" / "japanese_vowels.arrow"


def run(*arguments, status=0):
    command = ["stridewise", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


def run_json(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def refusal(*arguments):
    result = run(*arguments, status=2)
    assert result.stderr.startswith("error: ") and not result.stdout
    return result.stderr


def drawn_on_a_terminal(*arguments):
    screen, terminal = pty.openpty()
    command, environment = ["stridewise", *arguments], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stderr=terminal, stdout=terminal, env=environment):
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError):
            while more := os.read(screen, 4096):
                drawn += more
    os.close(screen)
    return drawn


def peak_anonymous_bytes(*arguments):
    peak = 0
    with subprocess.Popen(["stridewise", *arguments]) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, int((status.partition("RssAnon:")[2].split() or [0])[0]) << 10)
            time.sleep(0.005)
    assert process.returncode == 0
    return peak


def write_arrow(path, columns, metadata=None):
    table = pa.table(columns, metadata=metadata)
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


def read_arrow(path):
    return pa.ipc.open_file(str(path)).read_all()


def ragged_rows(column):
    """The rows of a canonical variable-shape column, read by pyarrow alone."""
    dtype = column.type.storage_type["data"].type.value_type.to_pandas_dtype()
    return [
        row and np.array(row["data"], dtype).reshape(row["shape"]) for row in column.to_pylist()
    ]


def save_folder(folder, arrays):
    Path(folder).mkdir()
    for number, array in enumerate(arrays):
        np.save(f"{folder}/clip{number}.npy", array)


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
