"""What every subcommand does with broken files, terminals, pipes and signals."""

import itertools
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from command_tools import (
    CORPUS,
    VOWELS,
    drawn_on_a_terminal,
    peak_anonymous_bytes,
    refusal,
    run,
    write_arrow,
)
from safetensors.numpy import save_file

import stridewise as sw

CASES = json.loads((CORPUS / "manifest.json").read_text())
COMMANDS = {
    "info": [],
    "head": ["-n", 1000],
    "stats": [],
    "convert": ["out.parquet", "--overwrite"],
    "batch": ["out"],
    "show": ["out.png", "--overwrite"],
}

# These hold no tensors, but nor does their type promise any, so some subcommands carry them along.
PLAIN_LISTS = ["refuse/jagged.arrow", "refuse/jagged.parquet", "refuse/null_element_list.parquet"]
CARRIERS = ["info", "head", "convert"]

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.slow
def test_every_broken_file_is_refused_by_name(command):
    for case in CASES:
        if "refuse" in case and not (case["file"] in PLAIN_LISTS and command in CARRIERS):
            assert case["file"] in refusal(command, CORPUS / case["file"], *COMMANDS[command])
            assert not os.listdir()


@pytest.mark.parametrize("kind", ["bundle", "table"])
@pytest.mark.slow
def test_every_sound_file_converts_to_the_same_values(kind):
    for case in CASES:
        if case["kind"] == kind and not {"refuse", "may_refuse"} & case.keys():
            source = CORPUS / case["file"]
            dialect = ["--dialect", "numbuf"] if "numbuf" in case["file"] else []
            run("convert", source, "out.arrow", *dialect, "--overwrite")
            run("diff", source, "out.arrow")
            run("stats", source)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lfs_pointer.npy", "Git LFS pointer"), ("html_page.arrow", "HTML page"), ("no", "No such")],
)
def test_trouble_in_diff_is_not_a_difference(name, cause):
    assert cause in refusal("diff", VOWELS, CORPUS / "refuse" / name)


@pytest.mark.parametrize("command", [*COMMANDS, "diff"])
def test_help_has_examples_and_misuse_is_trouble(command):
    assert f"\n  stridewise {command} " in run(command, "--help").stdout
    assert "Usage" in run(command, status=2).stderr


@pytest.mark.slow
def test_names_cannot_command_the_terminal():
    name = "a\x1b[2J\x9b\x07\r\u202e\nb"
    save_file({name: np.ones((2, 2))}, "x.safetensors", {name: name})
    write_arrow(f"{name}.arrow", {name: [[1], [2, 3]], f"{name}!": [name, name]}, {name: name})
    printed = [refusal("info", name), run("diff", "x.safetensors", VOWELS, status=1).stdout]
    for source in ("x.safetensors", f"{name}.arrow"):
        printed += [run(command, source, *rest).stdout for command, rest in COMMANDS.items()]
    printed.append(run("info", "x.safetensors", "--json").stdout)
    assert json.loads(printed[-1])["metadata"] == {name: name}
    assert "".join(printed).replace("\n", "").isprintable() and "\nb" not in "".join(printed)


@pytest.mark.parametrize("arguments", [["info", VOWELS], ["stats", VOWELS, "--json"], ["--help"]])
def test_a_closed_pipe_is_quiet(arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = ["stridewise", *arguments]
    result = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, check=False)
    os.close(write_end)
    assert (result.returncode, result.stderr) == (0, b"")


def test_only_a_terminal_gets_a_progress_bar():
    assert run("batch", VOWELS, "out").stderr == ""
    drawn = drawn_on_a_terminal("batch", VOWELS, "out")
    assert b"batching [" in drawn and b"/640 rows" in drawn


def sparse_array(path, shape):
    np.lib.format.open_memmap(path, "w+", np.float32, shape)


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        (["stridewise", "convert", "big.npy", "out/old.npz"], signal.SIGINT),
        (["stridewise", "convert", "big.npy", "out/old.parquet"], signal.SIGTERM),
        ([sys.executable, "-m", "stridewise", "batch", "big.npy", "out"], signal.SIGINT),
    ],
)
def test_a_signal_stops_the_work_and_leaves_no_temporary_file(command, stop):
    sparse_array("big.npy", (1 << 20, 1024))
    old = {Path("out", name): b"old" for name in ("old.npz", "old.parquet", "batch-00000.npz")}
    os.mkdir("out")
    for path, contents in old.items():
        path.write_bytes(contents)

    def heed():
        signal.signal(stop, signal.SIG_DFL)

    command = [*command, "--overwrite"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed) as process:  # noqa: PLW1509
        while len(os.listdir("out")) == len(old) and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(stop)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + stop)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == old


@pytest.mark.parametrize("command", ["convert", "batch", "show"])
def test_a_full_disk_is_trouble_and_leaves_nothing(command):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    arguments = ["stridewise", command, VOWELS, *COMMANDS[command]]
    result = subprocess.run(arguments, capture_output=True, preexec_fn=limit, check=False)
    assert result.returncode == 2 and result.stderr.startswith(b"error: out")
    assert b"File too large" in result.stderr and not os.listdir()


@pytest.mark.large
@pytest.mark.timeout(1800)
def test_four_gigabytes_convert_in_bounded_memory():
    sparse_array("a.npy", (1 << 16, 16, 1024))
    np.load("a.npy", "r+")[-1] = 5
    names = ["a.npy", "b.arrow", "c.parquet", "d.safetensors"]
    for source, target in itertools.pairwise(names):
        options = ["--dtype", "float16"] if target == names[-1] else []
        assert peak_anonymous_bytes("convert", source, target, *options) < 512 << 20
        os.remove(source)
    assert (sw.load(names[-1])["array"][-1].numpy() == 5).all()
