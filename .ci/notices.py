"""Writes THIRD-PARTY-NOTICES.txt: the licences of the crates that are compiled into the wheel.

Run it, as `make notices`, after any change to Cargo.lock.
"""

import json
import re
import subprocess
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
WHEEL_CRATE = "stridewise-python"
PLATFORMS = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "aarch64-apple-darwin"]
NOTICE_NAME = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
NOT_SHIPPED = {"benches", "examples", "fuzz", "tests"}
RULE = "\n" + "-" * 100 + "\n"
PREFACE = """\
stridewise's native module and its command contain the Rust crates below, unmodified. Each is listed
with its version, its licence and the address of its source. `cargo vendor`, run on stridewise's
source, fetches the very code that was compiled. That includes the crates under the Mozilla Public
License 2.0, whose source you may have under that licence.

Where a crate offers a choice that includes the MIT licence, that is the one whose text follows.
`make notices` writes this file.
"""

Crate = dict[str, Any]


def shipped_crates() -> list[Crate]:
    """Others' crates that the wheel links. Macros and build scripts leave no code of theirs in it."""
    command = ["cargo", "metadata", "--locked", "--format-version=1"]
    command += [f"--filter-platform={platform}" for platform in PLATFORMS]
    metadata = json.loads(subprocess.check_output(command, cwd=ROOT))
    crates = {crate["id"]: crate for crate in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}

    waiting = [key for key, crate in crates.items() if crate["name"] == WHEEL_CRATE]
    reached = set()
    while waiting:
        key = waiting.pop()
        is_macro = any("proc-macro" in target["kind"] for target in crates[key]["targets"])
        if key not in reached and not is_macro:
            reached.add(key)
            for edge in edges[key]:
                if any(use["kind"] is None for use in edge["dep_kinds"]):
                    waiting.append(edge["pkg"])
    found = [crates[key] for key in reached if crates[key]["source"]]
    return sorted(found, key=lambda crate: (crate["name"], crate["version"]))


def notice_files(crate: Crate) -> Iterator[Path]:
    """Its own, and those of the code that it bundles."""
    root = Path(crate["manifest_path"]).parent
    files = [
        path
        for path in sorted(root.rglob("*"))
        if NOTICE_NAME.match(path.name)
        and path.is_file()
        and path.suffix not in {".rs", ".py", ".spdx"}
        and not NOT_SHIPPED & set(path.relative_to(root).parts)
    ]
    is_choice = " AND " not in (crate["license"] or "")
    has_mit = any(path.parent == root and "MIT" in path.name.upper() for path in files)
    for path in files:
        name = path.name.upper()
        is_declined = is_choice and has_mit and path.parent == root and "APACHE" in name
        # Beside a LICENSE, this is the GPL that zstd offers instead.
        is_alternative = name == "COPYING" and path.with_name("LICENSE") in files
        if not (is_declined or is_alternative):
            yield path


def notices() -> str:
    listed = []
    # The crates and the text of each notice, by its words.
    texts: dict[tuple[str, ...], tuple[list[str], str]] = {}
    for crate in shipped_crates():
        name = f"{crate['name']} {crate['version']}"
        listed.append(f"{name}: {crate['license']}, {crate['repository'] or crate['homepage']}")
        found = [path.read_text(errors="replace") for path in notice_files(crate)]
        authors = ", ".join(re.sub(r"\s*<.*", "", author) for author in crate["authors"])
        lacking = f"Under {crate['license']}, by {authors or 'its authors'}. It ships no notice."
        for text in found or [lacking]:
            tidy = "\n".join(line.rstrip() for line in text.splitlines()).strip("\n")
            texts.setdefault(tuple(text.split()), ([], tidy))[0].append(name)
    sections = [
        textwrap.fill(f"For {', '.join(dict.fromkeys(names))}:", 100, break_on_hyphens=False)
        + f"\n\n{text}\n"
        for names, text in texts.values()
    ]
    return RULE.join([PREFACE + "\n" + "\n".join(listed) + "\n", *sections])


if __name__ == "__main__":
    (ROOT / "THIRD-PARTY-NOTICES.txt").write_text(notices())
