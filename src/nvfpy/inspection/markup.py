"""Code, and differences between two pieces of code, as HTML. All text is escaped here."""

import re
from difflib import SequenceMatcher
from html import escape
from typing import NamedTuple

_CONTEXT = 3
_TOKEN = re.compile(
    r"(?P<note>^\s*(?://|#).*)"
    r"|(?P<sync>\b(?:barrier|shuffle|exchange|wait|__syncthreads|__syncwarp|__shfl\w+)\b)"
    r"|(?P<word>\b(?:kernel|for|in|if|else|and|while|return|load|store|register|shared|const|struct|template"
    r"|typedef|typename|extern|void|asm|volatile|__global__|__device__|__shared__)\b)"
    r"|(?P<number>\b\d[\w.]*)"
)


class Diff(NamedTuple):
    html: str
    added: int
    removed: int


def _line(text: str, kind: str = "") -> str:
    parts, done = [], 0
    for token in _TOKEN.finditer(text):
        parts += [escape(text[done : token.start()]), f'<i class="{token.lastgroup}">{escape(token[0])}</i>']
        done = token.end()
    return f"<div{f' class={kind}' * bool(kind)}>{''.join(parts)}{escape(text[done:])}</div>"


def _block(lines: list[str]) -> str:
    return f'<div class="code"><div>{"".join(lines)}</div></div>'


def code(text: str) -> str:
    return _block([_line(line) for line in text.splitlines()])


def diff(before: str, after: str) -> Diff:
    """A line that only moves into or out of a loop or a branch counts as unchanged."""
    old, new = before.splitlines(), after.splitlines()
    matcher = SequenceMatcher(None, [line.strip() for line in old], [line.strip() for line in new])
    if before != after and matcher.ratio() == 1:
        matcher.set_seqs(old, new)
    lines, added, removed, shown = [], 0, 0, 0

    def skip(count: int) -> list[str]:
        return [f"<div class=skipped>{count} unchanged line{'s' * (count > 1)}</div>"] if count else []

    for group in matcher.get_grouped_opcodes(_CONTEXT):
        lines += skip(group[0][3] - shown)
        for tag, old_start, old_end, start, shown in group:
            if tag != "equal":
                lines += [_line(line, "removed") for line in old[old_start:old_end]]
                added, removed = added + shown - start, removed + old_end - old_start
            lines += [_line(line, "" if tag == "equal" else "added") for line in new[start:shown]]
    return Diff(_block(lines + skip(len(new) - shown)), added, removed)
