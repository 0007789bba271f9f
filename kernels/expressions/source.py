"""The text of one expression: parsed by `ast`, never run, and able to point at a mistake in itself."""

import ast
import keyword
import re
from collections.abc import Container
from functools import cached_property

MAX_LENGTH = 10_000
MAX_DEPTH = 200
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}"

_QUOTED = r"`[^`\n]+`"
_LAYOUT = re.compile(rf"{_QUOTED}|\^|(?:\s|#.*)+")
_NAME = re.compile(rf"{_QUOTED}|\b[a-z]+\b")
# A quote, or a letter that touches a number. Python prints a warning of its own for some of these.
_STRAY = re.compile(r"""['"]|(?<![\w.])(?>[\d.][\d._]*(?:[eE][+-]?\d[\d_]*)?)[^\W\d]""")


def _tidied(piece: re.Match[str]) -> str:
    # As Python's XOR, ^ would bind more loosely than +.
    return piece[0] if piece[0][0] == "`" else "**" if piece[0] == "^" else " "


class Source:
    """A name in backticks, or a known one that is a keyword of Python, is parsed as that many underscores."""

    def __init__(self, text: str, label: str, known: Container[str]) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"{label or 'the expression'} is longer than the limit of {MAX_LENGTH} characters")
        self.label, self.text = label, _LAYOUT.sub(_tidied, text).strip()

        def mask(name: re.Match[str]) -> str:
            hidden = name[0][0] == "`" or (keyword.iskeyword(name[0]) and name[0] in known)
            return "_" * len(name[0]) if hidden else name[0]

        self._masked = _NAME.sub(mask, self.text)
        if stray := _STRAY.search(self._masked):
            raise self.mistake("unexpected character; is an operator missing?", stray.end() - 1)
        try:
            self.tree = ast.parse(self._masked, mode="eval").body
        except SyntaxError as error:
            raise self.mistake(error.msg, (error.offset or len(self.text) + 1) - 1) from None
        except (RecursionError, MemoryError):
            raise self.mistake(TOO_DEEP, 0) from None
        except ValueError:
            raise self.mistake("holds a character that is not text", 0) from None

    @cached_property
    def names(self) -> list[ast.Name | ast.Attribute]:
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.Name | ast.Attribute)]

    def _column(self, offset: int) -> int:
        return len(self._masked.encode()[:offset].decode())

    def name(self, node: ast.Name) -> str:
        if node.id.strip("_"):
            return node.id
        return self.text[self._column(node.col_offset) :][: len(node.id)].strip("`")

    def mistake(self, problem: str, where: int | ast.expr) -> ValueError:
        column = where if isinstance(where, int) else self._column(where.col_offset)
        start = max(column - 60, 0)
        excerpt = self.text[start : start + 120].encode(errors="replace").decode()
        problem = f"{self.label}: {problem}" if self.label else problem
        return ValueError(f"{problem.encode(errors='replace').decode()}\n  {excerpt}\n  {' ' * (column - start)}^")
