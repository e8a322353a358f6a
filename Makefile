# `make test` installs what it needs and checks everything. docs/development.md has the rest.

PYTHON ?= python3
# The cargo profile of the wheel. `dev` builds sooner and runs slower.
PROFILE ?= release
FUZZ_SECONDS ?= 600
SOAK_SECONDS ?= 3600
SANITIZED_CASES ?= 600

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export CARGO_TARGET_DIR ?= $(CURDIR)/target
export RUSTDOCFLAGS := -D warnings
# The tests build the C library with overflow checks, which also spares a second release build.
export STRIDEWISE_PROFILE := dev
export DO_NOT_TRACK := 1
# Tests import the installed wheel, and each of their many interpreters would otherwise compile
# NumPy and torch anew. Cargo counts its own jobs.
unexport PYTHONPATH PYTHONDONTWRITEBYTECODE MAKEFLAGS MFLAGS

# Quiet about paths, and with each command's output in one piece.
SIDE_BY_SIDE := $(MAKE) --no-print-directory --jobs=2 $(if $(filter output-sync,$(.FEATURES)),-Oline)
# The system's certificates are the ones that trust a company's mirror.
UV_INSTALL := UV_NATIVE_TLS=1 .venv/bin/uv pip install --quiet --python .venv
FUZZ := fuzz/.crate
LIBRARIES := -p stridewise $(addprefix -p stridewise-,core media store table)
EVERYTHING := --locked --workspace --all-features
KERNEL_TESTS := $(wildcard $(patsubst %,tests/*/test_%.py,casts collate convert image_colours \
	image_parts image_reduced image_resized_parts reduce stats))
UNSAFE_TESTS := --test engine --test reduce
# The frameworks, the C programs, the site, and whatever else takes seconds.
NOT_IN_CHECK := --ignore tests/frameworks --ignore tests/c --ignore tests/manual/test_site.py \
	-m 'not (slow or s3 or large or install)'
# The sanitizers are unstable options, which RUSTC_BOOTSTRAP lets the stable compiler take.
SANITIZED = RUSTC_BOOTSTRAP=1 PROPTEST_CASES=$(SANITIZED_CASES) cargo test --locked -p stridewise-core \
	$(UNSAFE_TESTS) --test soundness --test pool --test dlpack --target $(shell rustc --print host-tuple)
VALGRIND := --config 'target."cfg(unix)".runner = "valgrind --quiet --error-exitcode=99"'

.PHONY: test check install wheel system lint lint-rust lint-python test-rust test-python \
	check-rust check-python all-rust all-python test-large test-install test-aarch64 \
	bench fuzz soak sanitize surface notices docs

test: install
	$(SIDE_BY_SIDE) all-python all-rust

# The part of `test` that is quick enough to run after each change.
check:
	$(MAKE) --no-print-directory install PROFILE=dev
	$(SIDE_BY_SIDE) check-python check-rust

check-rust:
	cargo clippy $(EVERYTHING) --all-targets -- -D warnings
	PROPTEST_CASES=30 LOADER_SEEDS=0..3 cargo test $(EVERYTHING)

check-python:
	.venv/bin/pytest --first-cases $(NOT_IN_CHECK)

all-rust: lint-rust test-rust
all-python: lint-python test-python
lint: lint-rust lint-python

install: system .venv/tools
	$(SIDE_BY_SIDE) wheel .venv/packages .venv/minio
	$(UV_INSTALL) --reinstall-package stridewise dist/*.whl

system:
	.ci/system-packages

.venv/tools:
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet uv maturin
	touch $@

.venv/packages: pyproject.toml .venv/tools
	$(UV_INSTALL) --requirements pyproject.toml --group test --group bench
	touch $@

.venv/minio: | .venv/packages
	.venv/bin/python .ci/conda-package minio-server $@

.venv/azurite: | .venv/tools
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix $@ azurite@3 || (rm -rf $@; false)

wheel: .venv/tools
	rm -rf dist
	.venv/bin/maturin build --locked --profile $(PROFILE) --out dist

lint-rust:
	cargo fmt --all --check
	cargo fmt --manifest-path $(FUZZ)/Cargo.toml --check
	cargo clippy $(EVERYTHING) --all-targets -- -D warnings
	cargo clippy --locked $(LIBRARIES) --no-default-features --lib --tests -- -D warnings
	cargo clippy --locked --manifest-path $(FUZZ)/Cargo.toml -- -D warnings
	cargo doc --locked $(LIBRARIES) --all-features --no-deps

lint-python: .venv/packages
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

test-rust: system
	cargo test $(EVERYTHING)
	PROPTEST_CASES=100 STRIDEWISE_SIMD=portable cargo test $(EVERYTHING) $(UNSAFE_TESTS)
	PROPTEST_CASES=100 STRIDEWISE_SIMD=avx2 cargo test $(EVERYTHING) $(UNSAFE_TESTS)
	PROPTEST_CASES=12 cargo test $(EVERYTHING) $(UNSAFE_TESTS) $(VALGRIND)

# These two use what `make install` last installed.
test-python:
	.venv/bin/pytest
	tests/with-local-s3 .venv/bin/pytest -m 's3 and not large'
	STRIDEWISE_SIMD=portable .venv/bin/pytest $(KERNEL_TESTS)
	STRIDEWISE_SIMD=avx2 .venv/bin/pytest $(KERNEL_TESTS)

surface:
	.venv/bin/python tests/tools/surface_tools.py

notices:
	$(PYTHON) .ci/notices.py

# The reference of Python names comes from the installed wheel's docstrings.
docs: install
	.venv/bin/mkdocs build

test-large: install .venv/azurite
	.venv/bin/pytest -m 'large and not s3'
	tests/with-local-s3 .venv/bin/pytest -m 'large and s3'

test-install: install
	.venv/bin/pytest -m install

test-aarch64:
	.ci/test-aarch64

# A peer needs tokenizers 1.0, and transformers pins an older one.
.venv/tokenizers-1: | .venv/tools
	$(UV_INSTALL) --target $@ --no-deps 'tokenizers>=1.0,<2'

# The bucket's namespace has no network, so the vocabularies are fetched first.
bench: install .venv/tokenizers-1
	.venv/bin/hf download distilbert/distilgpt2 tokenizer.json
	.venv/bin/python -c 'from benchmarks.text_data import model_folder; model_folder()'
	HF_HUB_OFFLINE=1 tests/with-local-s3 .venv/bin/python -m benchmarks

soak: install
	PYTHONPATH=tests/tools tests/with-local-s3 .venv/bin/python tests/streaming/soak.py --seconds $(SOAK_SECONDS)

# ThreadSanitizer rebuilds the standard library, so it needs `rustup component add rust-src`.
sanitize:
	RUSTFLAGS=-Zsanitizer=address $(SANITIZED) --target-dir $(CARGO_TARGET_DIR)/address
	RUSTFLAGS=-Zsanitizer=thread $(SANITIZED) --target-dir $(CARGO_TARGET_DIR)/thread -Zbuild-std

fuzz: .venv/packages
	command -v cargo-fuzz || cargo install --locked cargo-fuzz
	$(PYTHON) fuzz/seed.py
	for target in $$(cargo fuzz list --fuzz-dir $(FUZZ)); do \
		cargo fuzz run --fuzz-dir $(FUZZ) -s none $$target -- -max_total_time=$(FUZZ_SECONDS) \
			-malloc_limit_mb=1000000 || exit; \
	done
