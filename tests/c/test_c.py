"""libstridewise as installed: its tests and examples run under valgrind.

The library is a release build unless STRIDEWISE_PROFILE=dev.
"""

import ctypes
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[2]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
VALGRIND = ["valgrind", "-q", "--error-exitcode=99", "--leak-check=full"]

# The first test waits for a build of the library.
pytestmark = pytest.mark.timeout(1800)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    installed = tmp_path_factory.mktemp("prefix") / "before moving"
    run(ROOT / "crates/capi/install.sh", installed)
    return installed.rename(installed.with_name("stridewise"))


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    build = tmp_path_factory.mktemp("examples")
    flags = [f"-DCMAKE_{language}_FLAGS={' '.join(STRICT)}" for language in ("C", "CXX")]
    run("cmake", "-S", ROOT / "examples/c", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *flags)
    run("cmake", "--build", build)
    return build


def run_checked(source, prefix, folder):
    """Builds one of tests/c with pkg-config's flags, and runs it under valgrind."""
    search = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "stridewise", env=search))
    standard = "-std=c++11" if source.startswith("twml") else "-std=c++17"
    compiler = ["cc", "-std=c99"] if source.endswith(".c") else ["c++", standard]
    flags += ["-g", "-pthread", f"-Wl,-rpath,{prefix}/lib", "-o", folder / "program"]
    run(*compiler, *STRICT, ROOT / "tests/c" / source, *flags)
    # Rust's record of the main thread, which writing a file creates, counts as possibly lost.
    run(*VALGRIND, "--errors-for-leak-kinds=definite,indirect", folder / "program", cwd=folder)


@pytest.mark.parametrize("source", ["tensors.c", "twml.c", "twml_names.cpp"])
def test_c_programs(source, prefix, tmp_path):
    run_checked(source, prefix, tmp_path)


def test_files_from_c_open_in_their_reference_readers_and_in_cpp(prefix, tmp_path):
    run_checked("columns.c", prefix, tmp_path)
    assert np.load(tmp_path / "bundle.npz")["ids"].tolist() == [1, 2, 3, 4]
    expected = [{"dims": [2, 2], "data": [1, 2, 3, 4]}, None, {"dims": [], "data": [5]}]
    assert pq.read_table(tmp_path / "table.parquet")["x"].to_pylist() == expected
    run_checked("classes.cpp", prefix, tmp_path)


@pytest.mark.parametrize(
    ("program", "output"),
    [
        ("batcher", "256 of 256 replies are right\n"),
        ("arrow_column", f"mean {(3 + 10 + 21) / 12:.4f}\n"),
        ("inference", "classes 0 1 2, spilled\nclasses 0 1 2, all in the workspace\n"),
    ],
)
def test_examples(program, output, examples):
    assert run(*VALGRIND, examples / program) == output


def test_a_column_goes_to_pyarrow_and_one_comes_back(examples):
    script = ROOT / "examples/c/arrow_column.py"
    assert run(sys.executable, script, examples / "libarrow_column_module.so").splitlines() == [
        "arrow.variable_shape_tensor {'data': [1.0, 2.0, 3.0, 4.0], 'shape': [2, 2]}",
        "mean 11.5",
    ]


def test_a_warning_goes_to_standard_error(prefix, tmp_path):
    stream, table = pa.BufferOutputStream(), pa.table({"x": [1, 2]})
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)
    (tmp_path / "cut.arrow").write_bytes(stream.getvalue()[:-8])
    script = f"""
import ctypes
library = ctypes.CDLL({str(prefix / "lib/libstridewise.so")!r})
assert library.sw_table_read(b"cut.arrow", ctypes.byref(ctypes.c_void_p())) == 0
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert re.fullmatch(r"stridewise: warning: .*cut\.arrow.*\n", done.stderr)


def declarations(prefix):
    """Each function of the headers, with its result type and its parameters."""
    text = "".join((prefix / "include" / h).read_text() for h in ["stridewise.h", "twml/Tensor.h"])
    found = re.findall(r"^([\w ]+?)[ *]+((?:sw|twml)_\w+)\(([^)]*)\);", text, re.MULTILINE)
    return {name: (result, parameters.split(",")) for result, name, parameters in found}


def test_the_library_exports_what_its_headers_declare(prefix):
    symbols = run("nm", "-D", "--defined-only", prefix / "lib/libstridewise.so").split()[2::3]
    assert set(symbols) == set(declarations(prefix))


def test_every_function_refuses_null_and_writes_nothing(prefix):
    library = ctypes.CDLL(prefix / "lib/libstridewise.so")
    library.sw_last_error.restype = ctypes.c_char_p
    needs_no_input = {"sw_builder_create"}
    for name, (result, parameters) in declarations(prefix).items():
        function, pointers = (
            getattr(library, name),
            ["*" in p or "twml_tensor" in p for p in parameters],
        )
        if result == "void":
            function(None)
        elif result in ("sw_status", "twml_err") and any(pointers) and name != "twml_tensor_delete":
            # Every count is 1, so no pointer is optional for want of entries.
            nulls = [None if pointer else ctypes.c_int64(1) for pointer in pointers]
            assert function(*nulls) in (1, 1999) and b"NULL" in library.sw_last_error(), name
            out = ctypes.create_string_buffer(b"\x55" * 1024)
            if parameters[-1].endswith("out") and sum(pointers) > 1 and name not in needs_no_input:
                assert function(*nulls[:-1], out) == 1, name
                assert out.value == b"\x55" * 1024, name
