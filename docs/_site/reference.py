"""A hook for mkdocs that makes the reference of Python names from the installed package.

A line such as `::: stridewise.Table` becomes that name's signature and docstring, with its members.
"""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from typing import Any

from mkdocs.exceptions import PluginError

DIRECTIVE = re.compile(r"^::: (\S+)$", re.MULTILINE)
# In a docstring, "shape, dtype: what they mean", with any further lines indented.
OPTION = re.compile(r"^([a-z_]+(?:, [a-z_]+)*): (.*(?:\n +.*)*)\n?", re.MULTILINE)
CODE = re.compile("(`.*?`)", re.DOTALL)
# A signature that is longer than this is wrapped.
WIDTH = 84

# The special methods that users rely on, by what they allow.
PROTOCOLS = {
    "__len__": "`len(x)`",
    "__getitem__": "`x[key]`",
    "__iter__": "iteration",
    "__contains__": "`in`",
    "__enter__": "`with`",
    "__array__": "`np.asarray(x)`",
    "__dlpack__": "DLPack",
    "__arrow_c_stream__": "Arrow's C stream",
}


def signature(name: str, function: Any) -> str:
    """A block of code that shows how `function` is called."""
    found = inspect.signature(function)
    given = [p for p in found.parameters.values() if p.name != "self"]
    bare = [p.replace(annotation=p.empty) for p in given]
    # Signature puts the `*` and the `/` in their places.
    words = re.split(r"(?<=,) (?=[a-z_*/])", f"{name}{inspect.Signature(bare)}")
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"    {word}")
    return "\n".join(["```python", *lines, "```"])


def escaped(text: str) -> str:
    """Text in which only code keeps its meaning as Markdown."""
    parts = CODE.split(text)
    parts[::2] = [re.sub(r"([*\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def definition(option: re.Match[str]) -> str:
    names = ", ".join(f"`{name}`" for name in option[1].split(", "))
    return f"\n{names}\n:   {' '.join(option[2].split())}\n\n"


def description(name: str, value: Any) -> Iterator[str]:
    """The paragraphs of a docstring, as Markdown."""
    if not value.__doc__:
        raise PluginError(f"{name} is public, and has no docstring")
    for paragraph in inspect.cleandoc(value.__doc__).split("\n\n"):
        if paragraph.lstrip().startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        else:
            yield OPTION.sub(definition, escaped(paragraph))


def heading(level: int, title: str, name: str) -> str:
    return f"{'#' * level} {title} {{ #{name} .public-name }}"


def members(name: str, owner: type) -> Iterator[str]:
    allowed = [words for method, words in PROTOCOLS.items() if method in vars(owner)]
    if allowed:
        yield f"Supports: {', '.join(allowed)}."
    for member in sorted(vars(owner)):
        value, title = getattr(owner, member), f"{owner.__name__}.{member}"
        is_described = inspect.isroutine(value) or inspect.isdatadescriptor(value)
        if member.startswith("_") or not is_described:
            continue
        yield heading(3, title, f"{name}.{member}")
        if inspect.isroutine(value):
            yield signature(title, value)
        yield from description(f"{name}.{member}", value)


def entry(name: str) -> Iterator[str]:
    value, title = pkgutil.resolve_name(name), name.removeprefix("stridewise.")
    yield heading(2, title, name)
    # Other classes are only ever given back by a function.
    if not inspect.isclass(value) or {"__new__", "__init__"} & vars(value).keys():
        yield signature(name, value)
    yield from description(name, value)
    if inspect.isclass(value):
        yield from members(name, value)


def on_page_markdown(markdown: str, **_: Any) -> str:
    return DIRECTIVE.sub(lambda directive: "\n\n".join(entry(directive[1])) + "\n", markdown)
