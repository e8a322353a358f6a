"""Each way to install, outside the checkout and with only the declared dependencies.

The git URLs name this repository, so they install its last commit. What builds again does so
without optimisation, and in the checkout's target folder.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
ENVIRONMENT.setdefault("CARGO_TARGET_DIR", str(ROOT / "target"))
ENVIRONMENT["MATURIN_PEP517_ARGS"] = "--profile dev"
PADDED = [[1, 2, 3], [4, 0, 0]]

PYTHON_JOB = """
import importlib.metadata, importlib.resources
import stridewise as sw

installed = {package.name.replace("-", "_") for package in importlib.metadata.distributions()}
assert installed == {"ml_dtypes", "numpy", "stridewise"}, installed
for typing in ("py.typed", "_native/__init__.pyi"):
    assert importlib.resources.files(sw).joinpath(typing).is_file()

sw.write_table(sw.read_table("tokens.arrow"), "tokens.parquet")
(batch,) = sw.Loader(sw.read_table("tokens.parquet"), {"ids": sw.Field()}, batch_size=2)
print(batch["ids"].tolist())
"""

RUST_JOB = """
fn main() -> stridewise::Result<()> {
    let ids = stridewise::read_table("tokens.arrow")?.column("ids")?;
    println!("{:?}", stridewise::Collate::new().run(&ids)?.values.as_slice::<i64>()?);
    Ok(())
}
"""

pytestmark = [pytest.mark.usefixtures("tokens"), pytest.mark.timeout(1800)]


@pytest.fixture
def tokens(in_empty_folder):
    table = pa.table({"ids": [[1, 2, 3], [4]]})
    with pa.ipc.new_file("tokens.arrow", table.schema) as writer:
        writer.write(table)


def run(*command, cwd=None):
    done = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def check_command(program):
    run(program, "batch", "tokens.arrow", "batches", "--format", "npz")
    (batch,) = Path("batches").glob("*.npz")
    assert np.load(batch)["ids"].tolist() == PADDED


def check_pip_install(requirement):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv", "install", "--no-compile", requirement)
    assert run("venv/bin/python", "-c", PYTHON_JOB) == f"{PADDED}\n"
    check_command("venv/bin/stridewise")


@pytest.mark.slow
def test_the_wheel():
    wheels = list(ROOT.glob("dist/*.whl"))
    assert len(wheels) == 1, "run `make wheel` first"
    check_pip_install(wheels[0])


@pytest.mark.install
def test_the_sdist(tmp_path):
    run(sys.executable, "-m", "maturin", "sdist", "--out", tmp_path, cwd=ROOT)
    check_pip_install(*tmp_path.glob("*.tar.gz"))


@pytest.mark.install
def test_pip_from_git():
    check_pip_install(f"git+{ROOT.as_uri()}")


@pytest.mark.install
def test_cargo_install_from_git():
    run("cargo", "install", "--git", ROOT.as_uri(), "--debug", "--root", "prefix")
    check_command("prefix/bin/stridewise")


@pytest.mark.install
def test_a_new_crate_that_depends_on_it():
    run("cargo", "init", "--name", "user", "--vcs", "none")
    run("cargo", "add", "stridewise", "--git", ROOT.as_uri())
    Path("src/main.rs").write_text(RUST_JOB)
    assert run("cargo", "run") == "[1, 2, 3, 4, 0, 0]\n"
