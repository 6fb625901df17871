"""The exact text of errors and warnings. CAISAR_UPDATE_GOLDEN=1 writes golden/errors.txt anew."""

import os
import re
from pathlib import Path

import pytest
from support.theories import IMPORTS, compiled, dataset, linear_model, theory

from caisar.nir.errors import InputError
from caisar.spec_lang.check import check_theory
from caisar.spec_lang.compiler import compile_theory

GOLDEN = Path(__file__).parent / "golden/errors.txt"
CASE = re.compile(r"^=== (.*)\n((?:(?!===|---).*\n)*)(?:---\n((?:(?!===).*\n)*))?", re.MULTILINE)
CASES = CASE.findall(GOLDEN.read_text(encoding="utf-8"))
OPENING = f"""theory T {IMPORTS}
  constant nn: model = read_model "nn"
  constant two: Label.bounds = Label.{{ lower = 0; upper = 1 }}
  constant unit_range: Feature.bounds = Feature.{{ lower = (0.0:t); upper = (1.0:t) }}
  predicate unit (x: vector t) = has_length x 2 /\\ Vector.forall_ x (Feature.valid unit_range)
""".replace("\n", " ")
RESOURCES = {
    "nn": linear_model([[1, 0], [0, 1]]),
    "rows": dataset([[1, 0], [0, 1]], [0, 1], ("income", "debt")),
    "wide": dataset([[1, 0, 0]], [0]),
    "label 7": dataset([[1, 0], [0, 1]], [0, 7]),
    "bytes": dataset([[1, 0], [0, 255]], [0, 1]),
    "words": dataset([[1, 0], [0, 1]], ["bad", "good"]),
}


def message(source):
    try:
        [goal] = compile_theory(f"{OPENING}\n{source}end", {}, resources=RESOURCES)
    except InputError as error:
        return f"{error}\n"
    return "".join(f"warning: {warning}\n" for warning in goal.warnings)


@pytest.mark.parametrize(("title", "source", "expected"), CASES, ids=[case[0] for case in CASES])
def test_the_message_is_as_pinned(title, source, expected):
    found = message(source)
    if os.environ.get("CAISAR_UPDATE_GOLDEN"):
        new = f"=== {title}\n{source}---\n{found}\n"
        text = CASE.sub(
            lambda case: new if case[1] == title else case[0], GOLDEN.read_text("utf-8")
        )
        GOLDEN.write_text(text, "utf-8")
    else:
        assert found.strip() == expected.strip()
    assert found.startswith("warning:") == title.startswith("warning:")
    assert found.startswith("warning:") or "\n  fix: " in found


@pytest.mark.parametrize(
    "term",
    [
        "not " * 5000 + "true",
        "1 + " * 5000 + "1 = 0",
        "if true then " * 2000 + "true" + " else true" * 2000,
    ],
)
def test_deep_nesting_names_its_limit(term):
    with pytest.raises(InputError, match="limit of 1,000 levels"):
        check_theory(theory(term))


def test_nesting_within_the_limit_compiles():
    total = " .+ ".join(f"x[{i}]" for i in range(784))
    bounds = "(forall i. valid_index x i -> abs x[i] .<= (1.0:t))"
    goal = compiled(f"forall x. has_length x 784 -> {bounds} -> {total} .< (785.0:t)")
    assert goal.claim.parts[0].query.box.size == 784


def test_a_type_that_doubles_at_each_step_names_its_limit():
    steps = "".join(f"type a{i + 1} = a{i} -> a{i}\n" for i in range(60))
    with pytest.raises(InputError, match="limit of 2,000 parts"):
        check_theory(f"theory T type a0 = int {steps} end")


@pytest.mark.parametrize(
    ("defines", "expected"),
    [
        ({"n": "1.5"}, "-D n: cannot read `1.5` as a value of type `int`: it is not an integer"),
        ({"eps": "nan"}, "it is not a number"),
        ({"eps": "0,5"}, "it is not a number"),
        ({"eps": ""}, "it is not a number"),
        ({"eps": "1/0"}, "it divides by zero"),
        ({"esp": "1"}, "did you mean `eps`?"),
    ],
)
def test_a_bad_define_is_named(defines, expected):
    with pytest.raises(InputError) as raised:
        compiled("true", "val constant n: int val constant eps: t", defines)
    assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [({"goals": [":Secnd"]}, "did you mean `Second`"), ({"theories": ["C"]}, "no theory `C`")],
)
def test_a_selection_that_matches_nothing_is_an_error(selection, expected):
    with pytest.raises(InputError, match=expected):
        compile_theory("theory A goal Second: true end", {}, **selection)


@pytest.mark.parametrize("text", ["", "theory A end"])
def test_a_file_without_goals_is_not_a_success(text):
    with pytest.raises(InputError, match="there is no"):
        compile_theory(text, {})
