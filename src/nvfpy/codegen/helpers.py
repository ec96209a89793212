"""The device helpers: sections of the .cuh files, each headed `//# name`. No CUDA header is ever included."""

import re
from functools import cache
from importlib.resources import files

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")


@cache
def sections() -> dict[str, str]:
    """Every helper's text by name, each after those it uses."""
    found: dict[str, str] = {}
    for name in ("types.cuh", "scalar.cuh", "memory.cuh"):
        parts = re.split(r"^//# (\w+)\n", files(__package__).joinpath(name).read_text(), flags=re.MULTILINE)
        found.update(zip(parts[1::2], (text.strip() for text in parts[2::2])))
    return found


def identifiers(code: str) -> set[str]:
    return set(_IDENTIFIER.findall(re.sub(r"//.*", "", code)))


@cache
def _uses(name: str) -> frozenset[str]:
    direct = (identifiers(sections()[name]) & sections().keys()) - {name}
    return frozenset({name}).union(*map(_uses, direct))


def helpers_for(code: str) -> list[str]:
    """The helpers that `code` mentions, and those that they do."""
    needed = frozenset().union(*map(_uses, identifiers(code) & sections().keys()))
    return [text for name, text in sections().items() if name in needed]
