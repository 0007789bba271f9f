import random
import sys
from collections import Counter

import numpy as np
import pytest

from thetahat.kernels import Estimator
from thetahat.kernels.averaging import AssociatedOde
from thetahat.kernels.expressions import Formula

TABLE = {"x": [-1.0, 0.0, 0.5, 2.0], "y": [3.0, 1.0, 1.5, -1.0]}
OF_ONE = "sin cos tan asin acos atan sinh cosh tanh exp log log10 sqrt abs sign".split()  # noqa: SIM905
NUMPY = {name: getattr(np, name) for name in (*OF_ONE, "atan2", "where")} | {
    "min": np.minimum,
    "max": np.maximum,
    "clip": np.clip,
    "curve": lambda x: np.interp(x, TABLE["x"], TABLE["y"]),
}
SHAPES = (
    *(f"{name}({{}})" for name in (*OF_ONE, "curve")),
    *(f"({{}} {operator} {{}})" for operator in (*"+-*/" * 3, "%", "**")),
    *("-{}", "({})**2", "({})**3", "({})**-1", "atan2({}, {})", "min({}, {})", "max({}, {})", "clip({}, {}, {})"),
    *("where({} < {}, {}, {})", "({} if {} >= {} else {})"),
)
TOKENS = (
    *"abc()()[]{},.:;=<>+-*/%^&|~@!#'\"\\`$ \n\t\0",
    *("**", "//", "==", ":=", "->", "...", " if ", " else ", " and ", " or ", " not ", " in ", " is ", " for "),
    *("lambda", "await ", "yield ", "import ", "None", "True", "f'{a}'", "b''", "__class__", "open", "eval", "print"),
    *("sin(", "min(", "where(", "0", "1", "9" * 400, "1e999", "1e-999", "0x", "1j", "1_", "µ", "²", "−", "\ud800"),
)


def expression(draw, depth):
    if depth == 0 or draw.random() < 0.1:
        return draw.choice(["a", "b", "c", "u", "a", "b", "c", "half", "two"])
    shape = draw.choice(SHAPES)
    return shape.format(*(expression(draw, depth - 1) for _ in range(shape.count("{}"))))


def by_numpy(text, point):
    names = dict(zip("abc", point, strict=True)) | {"u": np.float64(0.8), "half": np.float64(0.5), "two": np.float64(2)}
    with np.errstate(all="ignore"):
        return float(eval(text, NUMPY | names))


def test_values_and_derivatives_equal_numpy_and_finite_differences_on_random_expressions():
    draw, checked = random.Random(0), 0
    for _ in range(2000):
        text, point = expression(draw, draw.randint(1, 4)), np.array([draw.uniform(-1, 2) for _ in "abc"])
        value = by_numpy(text, point)
        above, below = (np.array([by_numpy(text, point + h) for h in size * np.eye(3)]) for size in (1e-6, -1e-6))
        # Finite differences mean nothing outside the domain, or across a kink.
        if not (np.abs([value, *above, *below]).max() < 1e3 and np.abs(above + below - 2 * value).max() < 1e-9):
            continue
        model = {"kind": "equations", "outputs": {"y": text}, "parameters": dict.fromkeys("abc", 1)}
        model |= {"constants": {"half": 0.5, "two": 2}, "tables": {"curve": TABLE}}
        spec = {"inputs": ["u"], "outputs": ["y"], "model": model, "literal": True, "learner": {"kind": "adam"}}
        found = AssociatedOde(spec, [0.8], [value - 1]).at(point)
        assert found.loss == pytest.approx(0.5, abs=1e-9), text
        assert found.gradient == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-6), text
        checked += 1
    assert checked > 1000


def test_no_text_crashes_the_parser_or_runs_code(capfd):
    draw, outcomes, events, listening = random.Random(1), Counter(), Counter(), [False]
    texts = ["".join(draw.choices(TOKENS, k=draw.randint(0, 8))) for _ in range(20_000)]
    for _ in range(10_000):
        text = expression(draw, 3)
        start = draw.randrange(len(text))
        texts.append(text[:start] + draw.choice(TOKENS) + text[start + draw.randint(0, 2) :])
    names, columns = ["a", "b", "c", "u", "half", "two", "µ"], np.array([0.5, -1.0, np.nan])
    # Python reports each exec, import and opened file here. Parsing shows as "compile", and runs nothing.
    sys.addaudithook(lambda event, _: listening[0] and events.update([event]))
    for watched in (False, True):
        listening[0] = watched
        try:
            for text in texts if watched else texts[::20]:
                try:
                    Formula(text, names).evaluate(dict.fromkeys(names, columns))
                    outcomes["accepted"] += 1
                except ValueError as error:
                    outcomes[type(error), str(error).encode().endswith(b"^")] += 1
        finally:
            listening[0] = False
    assert set(outcomes) == {"accepted", (ValueError, True)}
    assert outcomes["accepted"] > 500
    assert {event for event in events if event.split(".")[0] in ("exec", "import", "os", "subprocess")} == set()
    assert events["compile"] > 10_000
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "text",
    [
        "__import__('math')", "a.__class__", "(1).real", "a.b.c", "sin.__self__", "(lambda: 1)()", "[a][0]",
        "sin(a)(a)",
        "[a for a in b]", "(a := 1)", "f'{a}'", "'a'", "sin(*a)", "sin(x=a)", "a; b", "a @ b", "1j", "None", "a is b",
    ],
)  # fmt: skip
def test_python_beyond_arithmetic_is_refused(text):
    with pytest.raises(ValueError, match=r"\^$"):
        Formula(text, "ab")


@pytest.mark.parametrize(
    "text",
    ["(" * 4000 + "a" + ")" * 4000, "-" * 9000 + "a", "a**" * 3000 + "a", "sin(" * 1500 + "a" + ")" * 1500,
     "a if a else " * 800 + "a", "not " * 2000 + "a", "a" + ".a" * 4000, "a" + "()" * 4000, "a" * 20_000],
    ids=lambda text: text[:8],
)  # fmt: skip
def test_text_past_the_limits_is_refused(text):
    with pytest.raises(ValueError, match=r"limit|nested|allowed"):
        Formula(text, "a")


def value(text, **names):
    return Formula(text, names).evaluate({name: np.array([number], float) for name, number in names.items()})[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a^2 + 1", -3), ("2^3^2", 512), ("9**9**9**9", np.inf), ("1 < a <= 2", 1), ("not a or a > 1 and 0", 0),
        ("-7 % 3", 2), ("max(1, a, 3, 0)", 3), ("cos(pi)", -1), ("True + true", 2), ("  a\n  + 1\n", 3),
        ("a  # the first\n + 1  # the second", 3), ("ln(exp(a))", 2), ("pow(a, 3)", 8), ("arctan2(0, a)", 0),
        ("+".join("a" * 2000), 4000), ("sqrt(-a) if a < 0 else 1", 1),
    ],
    ids=lambda text: str(text)[:20],
)  # fmt: skip
def test_expressions_read_as_engineers_write_them(text, expected):
    assert value(text, a=2) == pytest.approx(expected)


def test_any_signal_can_be_named():
    names = {"lambda": 2, "in": 3, "Wheel speed (km/h)": 5, "ESP.yaw": 7, "µ": 11, "a#^b": 13}
    assert value("lambda*in * `Wheel speed (km/h)` * ESP.yaw * μ * `a#^b`", **names) == 30030


@pytest.mark.parametrize(
    ("text", "problem", "column"),
    [
        ("µ*(force - drg)", "unknown name 'drg'; did you mean 'drag'?", 11),
        ("sqr(force)", "unknown function 'sqr'; did you mean 'sqrt'?", 0),
        ("1 + atan2(force)", "atan2 takes 2 argument(s), not 1", 4),
        ("force * * drag", "invalid syntax", 8),
        ("`force` + `drag ratio`", "unknown name 'drag ratio'", 10),
    ],
)
def test_a_mistake_is_pointed_at(text, problem, column):
    with pytest.raises(ValueError, match=r"\^$") as caught:
        Formula(text, ["force", "drag", "µ"])
    first, *rest = str(caught.value).splitlines()
    assert problem in first
    assert rest == [f"  {text}", f"  {' ' * column}^"]


def with_terms(terms):
    model = {"kind": "equations", "outputs": {"y": "a*t0"}, "parameters": {"a": 1}, "terms": terms}
    return Estimator({"inputs": ["u"], "outputs": ["y"], "model": model})


def test_terms_that_define_each_other_are_refused():
    with pytest.raises(ValueError, match="defined by itself"):
        with_terms({"t0": "t1 + u", "t1": "2*t0"})


def test_the_longest_chain_of_terms_is_compiled_once_each():
    terms = {f"t{i}": f"(t{i + 1} + t{i + 1})/2 + 1" for i in range(199)} | {"t199": "u"}
    assert with_terms(terms).simulate([1.0])[0, 0] == 200
