"""Lists what is public in Rust, Python, C, C++ and the command. Run it to rewrite tests/surface."""

import html
import importlib
import inspect
import json
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
LISTS = ROOT / "tests/surface"


def output(*command):
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def one_line(text):
    return " ".join(text.split()).replace("( ", "(").replace(", )", ")")


def rust_page(page):
    """The declaration on one of rustdoc's pages, then its methods and the traits that it has."""
    page = page.partition('id="blanket-implementations"')[0]
    page, _, automatic = page.partition('id="synthetic-implementations"')
    page = page.replace('id="foreign-impls"', 'id="trait-implementations"')
    own, _, traits = page.partition('id="trait-implementations"')
    implementations = r'<h3 class="code-header">(.*?)</h3>'
    found = re.findall(r'<pre class="rust item-decl">(.*?)</pre>', own, re.DOTALL)
    found += re.findall(r'<h4 class="code-header">(pub .*?)</h4>', own, re.DOTALL)
    found += re.findall(implementations, traits, re.DOTALL)
    threads = re.findall(implementations, automatic, re.DOTALL)
    found += [line for line in threads if re.search(">(Send|Sync)</a> for", line)]
    for markup in found:
        markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup)
        text = one_line(html.unescape(re.sub("<.*?>", "", markup.replace("<div", " <div"))))
        if not text.startswith(("impl !", "impl StructuralPartialEq")):
            yield text


def rust():
    output("cargo", "doc", "--locked", "-p", "stridewise", "--all-features", "--no-deps")
    metadata = json.loads(output("cargo", "metadata", "--no-deps", "--format-version=1"))
    pages = Path(metadata["target_directory"]) / "doc/stridewise"
    items = (pages / "all.html").read_text().partition('id="main-content"')[2]
    for page, name in re.findall(r'<li><a href="(.*?)">(.*?)</a>', items):
        yield from (f"{name}: {line}" for line in rust_page((pages / page).read_text()))


def python_members(name, value):
    """A class's constructor, its public attributes and the protocols that it has."""
    yield f"class {name}({', '.join(base.__name__ for base in value.__bases__)})"
    if "__new__" in vars(value):
        yield f"{name}{inspect.signature(value)}"
    # The buffer protocol has methods only from Python 3.12 on.
    plumbing = re.compile(
        r"_[a-z]|__(\w*buffer|doc|get(newargs|state)|module|new|reduce|setstate|slotnames|weak"
        r"|annotat|firstlineno|orig_bases|parameters|static_attributes)"
    )
    for member in vars(value):
        found = getattr(value, member)
        if plumbing.match(member) or found is None:
            continue
        # The interpreter, not the package, names the parameters of special methods.
        is_method = callable(found) and not member.startswith("__")
        yield f"{name}.{member}{inspect.signature(found) if is_method else ''}"


def python():
    for module in map(
        importlib.import_module, ["stridewise", "stridewise.ray", "stridewise.torch"]
    ):
        for name in module.__all__:
            name, value = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(value):
                yield from python_members(name, value)
            else:
                yield f"{name}{inspect.signature(value) if callable(value) else ''}"


def c():
    for header in (ROOT / "crates/capi/include").rglob("*.h"):
        text = re.sub(r"//.*|/\*.*?\*/", "", header.read_text())
        text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
        text = re.sub(r"(?m)^(static inline .*) \{[^}]*\}", r"\1;", text.replace("\\\n", ""))
        yield from map(one_line, re.findall(r"^#define \w+ +\S.*", text, re.MULTILINE))
        text = re.sub("^#.*", "", text, flags=re.MULTILINE)
        for statement in map(one_line, re.findall(r"(?:[^;{]|\{[^}]*\})+;", text)):
            head, *body = re.split("[{}]", statement)
            if not body:
                yield statement
                continue
            # A line for each member, so that a type can grow. A field's place is part of it.
            name = one_line(head + body[1].rstrip(";"))
            if "enum" in head:
                yield from (f"{name}: {item.strip()}" for item in body[0].strip(" ,").split(","))
            else:
                fields = enumerate(body[0].strip(" ;").split(";"))
                yield from (f"{name}: {place:2} {field.strip()}" for place, field in fields)


def cpp_statements(text):
    """Each statement of one scope, as its head and what stands in its braces, if it has any."""
    depth, start, head = 0, 0, ""
    # Braces inside parentheses are default arguments, not bodies.
    for mark in re.finditer("[(){};]", text):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if (mark[0], depth) == ("{", 1):
            head, start = text[start : mark.start()], mark.end()
        elif (mark[0], depth) == ("}", 0):
            yield one_line(head), text[start : mark.start()]
            start = mark.end()
        elif (mark[0], depth) == (";", 0):
            yield one_line(text[start : mark.start()]), None
            start = mark.end()


def cpp_scope(name, text, is_public=True):
    """What a program can name in a namespace or a class."""
    for head, body in cpp_statements(text):
        if access := re.match("(public|protected|private): *", head):
            is_public, head = access[1] == "public", head[access.end() :]
        if not (head and is_public):
            continue
        if head.startswith("enum"):
            yield f"{name}: {head} {{ {one_line(body)} }}"
            continue
        # A constructor's initialisers are no part of its declaration.
        yield f"{name}: {re.sub(r'(?<=[)]) : .*', '', head)}"
        inner = re.search(r"\b(class|struct) (\w+(<.*?>)?)", head)
        if inner and body is not None:
            yield from cpp_scope(f"{name}::{inner[2]}", body, inner[1] == "struct")


def cpp():
    for header in (ROOT / "crates/capi/include").rglob("*.h*"):
        text = re.sub(r"(?m)^#.*", "", header.read_text())
        text = re.sub(r"(?s)namespace detail \{.*?\}  // namespace detail", "", text)
        for name, body in re.findall(r"(?s)namespace (\w+) \{(.*?)\}  // namespace \1", text):
            yield from cpp_scope(name, re.sub(r'"(?:[^"\\\n]|\\.)*"|//.*', "", body))


def command():
    listed = output("stridewise", "--help").partition("Commands:")[2].partition("\n\n")[0]
    for name in set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help"}:
        text = output("stridewise", name, "-h").partition("\nExample")[0]
        yield re.search("Usage: (.*)", text)[1]
        for flag, about in re.findall(r"\n {2,6}(-\S+(?: \S+)*)(.*(?:\n {7,}\S.*)*)", text):
            notes = re.findall(r"\[(?:alias|default|possible values).*?\]", about)
            yield " ".join(["stridewise", name, flag, *notes])


FRONTS = {front.__name__: front for front in (rust, python, c, cpp, command)}

if __name__ == "__main__":
    for name, front in FRONTS.items():
        (LISTS / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(set(front()))))
