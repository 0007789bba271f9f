"""Each block of the state is written by the one module that `State` names for it."""

import ast
from pathlib import Path

import pytest

import thetahat.kernels
from thetahat.kernels.native.blocks import Part
from thetahat.kernels.state import State

ROOT = Path(thetahat.kernels.__file__).parent
PARTS = {name: part for name, part in vars(State).items() if isinstance(part, Part)}
BY_CLASS = {part.kind.__name__: name for name, part in PARTS.items()}
# These change their first argument, and the next ones give a view of theirs.
MUTATORS = {"add_outer", "add_scaled", "clear", "copy", "copyto", "fill_diagonal", "flush_tiny", "multiply", "rescale"}
VIEWS = {"lanes", "reshape", "ravel", "view"}


class Writes(ast.NodeVisitor):
    """The fields that a function writes, also through the local names that it gives to blocks and arrays."""

    def __init__(self, function):
        classes = {argument.arg: getattr(argument.annotation, "id", None) for argument in function.args.args}
        self.names = {name: (BY_CLASS[kind], None) for name, kind in classes.items() if kind in BY_CLASS}
        self.found = []
        self.generic_visit(function)

    def place(self, node):
        """(block, field) or (block, None), if the expression is a part of a state."""
        match node:
            case ast.Name(name):
                return self.names.get(name)
            case ast.Subscript(inner) | ast.Attribute(inner, "T"):
                return self.place(inner)
            case ast.Call(ast.Name(name), [inner]) | ast.Call(ast.Attribute(inner, name)) if name in VIEWS:
                return self.place(inner)
            case ast.IfExp(_, first, second):
                return self.place(first) or self.place(second)
            case ast.Attribute(inner, name):
                block, field = self.place(inner) or (None, None)
                if block and not field and name in PARTS[block].kind.fields:
                    return block, name
                return (name, None) if name in PARTS and not block else None

    def write(self, node):
        block, field = self.place(node) or (None, None)
        if field and not PARTS[block].kind.fields[field].constant:
            self.found.append((node.lineno, block, field))

    def is_number(self, node):
        """A number that was read from a field is a copy."""
        indices = 0
        while isinstance(node, ast.Subscript):
            items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            indices, node = indices + sum(not isinstance(item, ast.Slice) for item in items), node.value
        block, field = self.place(node) or (None, None)
        return (
            field is not None
            and not isinstance(node, ast.Call)
            and indices >= len(PARTS[block].kind.fields[field].dimensions)
        )

    def assign(self, target, value):
        if isinstance(target, ast.Tuple):
            values = value.elts if isinstance(value, ast.Tuple) else [None] * len(target.elts)
            for pair in zip(target.elts, values, strict=False):
                self.assign(*pair)
        elif isinstance(target, ast.Name):
            self.names[target.id] = None if self.is_number(value) else self.place(value)
        else:
            self.write(target)

    def visit_Assign(self, node):
        self.generic_visit(node)
        for target in node.targets:
            self.assign(target, node.value)

    def visit_AugAssign(self, node):
        self.generic_visit(node)
        self.write(node.target)

    def visit_Call(self, node):
        self.generic_visit(node)
        if getattr(node.func, "id", getattr(node.func, "attr", None)) in MUTATORS and len(node.args) > 1:
            self.write(node.args[0])


def writes_in(source):
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return sorted({write for function in functions for write in Writes(function).found})


def test_no_block_is_written_from_outside_its_module():
    strays = [
        f"{path.relative_to(ROOT)}:{line} writes {block}.{field}, which belongs to {PARTS[block].writers[field]}"
        for path in sorted(ROOT.rglob("*.py"))
        for line, block, field in writes_in(path.read_text())
        if not path.with_suffix("").is_relative_to(ROOT.joinpath(*PARTS[block].writers[field].split(".")))
    ]
    assert not strays, "\n".join(strays)


@pytest.mark.parametrize(
    "body",
    [
        "s.noise.level[0] = 1.0",
        "ledger.live.noise.level *= 2",
        "noise, n = s.noise, 1; n, noise.level[n] = 0, 1.0",
        "own.level[:] = 0",
        "level = lanes(s.noise.level); level[0] += 1.0",
        "clear(s.noise.level[4:], 1)",
    ],
)
def test_each_way_of_writing_is_seen(body):
    assert writes_in(f"def f(s, own: Noise):\n    {body}") == [(2, "noise", "level")]


def test_reading_is_no_write():
    assert not writes_in("def f(s):\n    level = s.noise.level[0]\n    level += 1\n    copy(x, s.noise.level, 1)")
