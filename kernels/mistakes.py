"""What pydantic finds wrong in a spec, in the words of someone who writes TOML or JSON."""

from typing import Any

from pydantic import ValidationError

_KINDS = {
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "text in quotes",
    "list": "a list in brackets",
    "tuple": "a list in brackets",
    "dict": "a table",
    "model": "a table",
}


def described(error: ValidationError) -> str:
    return "; ".join(f"{_path(fault)}: {_fault(fault)}".removeprefix(": ") for fault in error.errors()[:20])


def _path(fault: Any) -> str:
    """Without the steps that pydantic adds for the kind of a model or learner, and for the members of a union."""
    steps = list(map(str, fault["loc"]))
    if steps[:1] in (["model"], ["learner"]):
        del steps[1:2]
    return ".".join(step for step in steps if "[" not in step and step not in _KINDS.keys() - {"model"} | {"str"})


def _fault(fault: Any) -> str:
    kind, message, given = fault["type"], fault["msg"], repr(fault["input"])
    if kind == "value_error":
        return message.removeprefix("Value error, ")
    if kind == "missing":
        return "is missing"
    if kind == "union_tag_invalid":
        return f"there is no kind {fault['ctx']['tag'][:60]!r}; the kinds are {fault['ctx']['expected_tags']}"
    if kind.endswith(("_type", "_parsing")) and (wanted := _KINDS.get(kind.partition("_")[0])):
        message = f"should be {wanted}"
    message = message.removeprefix("Input ").replace(" after validation", "")
    return f"{message}, not {given}" if len(given) < 60 and ", not " not in message else message
