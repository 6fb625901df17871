"""VNN-LIB queries, against a direct reading of their text."""

import gzip
import operator
import pickle
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from caisar.nir import boxes
from caisar.nir import graph as nir
from caisar.nir.confirm import confirm
from caisar.nir.errors import InputError
from caisar.nir.formula import TRUE, atoms, subformulas
from caisar.spec_lang.vnnlib import compile_vnnlib

MODEL = nir.Graph(2, nir.relu(nir.linear([[1, -1], [1, 1]], nir.free(2))), input_shape=(1, 2))
NAMES = ["X_0", "X_1", "Y_0", "Y_1"]
HEAD = "".join(f"(declare-const {name} Real)\n" for name in NAMES)
BOX = "(assert (and (<= -1 X_0 1) (>= X_1 (- 1)) (<= X_1 1.0)))\n"
ORDERS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
    "distinct": operator.ne,
}


@pytest.fixture
def read(tmp_path):
    def compiled(text, model=MODEL):
        (tmp_path / "q.vnnlib").write_bytes(text if isinstance(text, bytes) else text.encode())
        return compile_vnnlib(tmp_path / "q.vnnlib", model)

    return compiled


def random_term(rng):
    name, other = rng.choice(NAMES, 2)
    return [
        (name, lambda v: v[name]),
        (name, lambda v: v[name]),
        ("5e-1", lambda v: Fraction(1, 2)),
        ("0", lambda v: 0),
        (f"(* -2 {name})", lambda v: -2 * v[name]),
        (f"(- {name} (* {other} 0.1) 1)", lambda v: v[name] - v[other] / 10 - 1),
        (f"(/ (+ {name} {other}) 3)", lambda v: (v[name] + v[other]) / 3),
    ][rng.integers(7)]


def random_condition(rng, depth):
    """Its text, and its truth as a function of the variables."""
    if depth == 0:
        (left, a), (right, b), order = random_term(rng), random_term(rng), rng.choice([*ORDERS])
        return f"({order} {left} {right})", lambda v: ORDERS[order](a(v), b(v))
    (left, a), (right, b) = (random_condition(rng, rng.integers(depth)) for _ in range(2))
    return [
        (f"(and {left} {right})", lambda v: a(v) and b(v)),
        (f"(or {left} {right})", lambda v: a(v) or b(v)),
        (f"(=> {left} {right})", lambda v: not a(v) or b(v)),
        (f"(not {left})", lambda v: not a(v)),
    ][rng.integers(4)]


@pytest.mark.parametrize("seed", range(60))
def test_the_obligations_cover_exactly_the_points_that_satisfy_the_text(seed, read):
    rng = np.random.default_rng(seed)
    (first, a), (second, b) = random_condition(rng, 3), random_condition(rng, 2)
    parts = read(f"{HEAD}(assert {first}){BOX}(assert {second})").claim.parts
    for x in product([Fraction(n, 2) for n in (-3, -2, 0, 1)], repeat=2):
        values = dict(zip(NAMES, [*x, max(x[0] - x[1], 0), max(x[0] + x[1], 0)], strict=True))
        expected = min(x) >= -1 and a(values) and b(values)
        for check in (confirm, *(part.source.confirm for part in parts[:1])):
            witnesses = [check(part.query, np.array(x)) for part in parts]
            assert any(witness and witness.violates for witness in witnesses) == expected


def test_decimals_are_exact_and_repeated_bounds_intersect(read):
    (part,) = read(HEAD + BOX + "(assert (<= X_0 0.1))(assert (<= X_0 5))").claim.parts
    assert boxes.exact_ends(part.query.box)[1].tolist() == [Fraction(1, 10), 1]
    assert part.query.assumption == TRUE
    assert part.source.confirm(part.query, np.array([0.1, 0.0])) is None


def test_layout_makes_no_difference(read):
    text = HEAD + BOX + "(assert (>= Y_0 Y_1))\n"
    saved = "\ufeff; (assert false\r\n" + text.replace("\n", " ; )\r\n").replace(" (", "\t(")
    wrapped = f"(set-logic QF_LRA){text}(check-sat)(exit)"
    forms = [text, saved, saved.replace("\r\n", "\r"), wrapped, gzip.compress(text.encode())]
    queries = [read(form).claim.parts[0].query for form in forms]
    assert len({(query.box, query.violation) for query in queries}) == 1


def test_alternatives_over_one_box_are_one_obligation_on_one_node(read):
    box = "(<= 0 X_0 1) (<= 0 X_1 1)"
    goal = read(f"{HEAD}(assert (or (and {box} (> Y_0 1)) (and {box} (> Y_1 Y_0))))")
    (part,) = goal.claim.parts
    assert len({atom.node for atom in atoms(part.query.violation)}) == 1


def test_many_disjunctions_are_not_multiplied_out(read):
    clauses = "".join(f"(assert (or (> Y_0 {i}) (< X_0 0.{i}1) (> Y_1 {i})))" for i in range(40))
    parts = read(HEAD + BOX + clauses).claim.parts
    assert len(parts) <= 64
    assert max(len(list(subformulas([part.query.violation]))) for part in parts) < 200


@pytest.mark.parametrize("bound", ["(>= X_0 2)", "(> X_0 1)", "(< X_1 -1)"])
def test_an_empty_box_is_unsat_with_a_warning(bound, read):
    goal = read(f"{HEAD}{BOX}(assert {bound})")
    assert (goal.claim.needed, goal.claim.parts) == (0, ())
    assert "vacuously" in goal.warnings[0]


@pytest.mark.parametrize("bound", ["(>= X_0 1)", "(<= X_0 -1)"])
def test_bounds_that_touch_leave_a_point(bound, read):
    assert len(read(f"{HEAD}{BOX}(assert {bound})").claim.parts) == 1


def test_a_witness_shows_real_outputs_where_floats_would_cancel(read):
    hidden = nir.linear([[2.0**60, 1], [2.0**60, 0]], nir.free(2))
    model = nir.Graph(2, nir.linear([[1, -1], [0, 0]], hidden))
    (part,) = pickle.loads(pickle.dumps(read(HEAD + BOX, model).claim.parts))
    found = part.source.variables(part.query, np.array([1.0, 0.5]))
    assert {name: value.tolist() for name, value in found.items()} == {"X": [1, 0.5], "Y": [0.5, 0]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "(assert (<= -1 X_0 1))(assert (>= X_1 0))", "X_1 has no upper bound"),
        (HEAD + "(assert (<= 0 X_0 1))(assert (or (<= 0 X_1 1) (> Y_0 0)))", "X_1 has no lower"),
        (HEAD + BOX + "(declare-const Y_2 Real)", ":6: the model has no Y_2"),
        (HEAD.partition("\n")[2], "declares 1 inputs"),
        (HEAD.replace("Real", "Int"), ":1: only variables of sort Real"),
        (HEAD + BOX + "\n(assert\n(<= Y_1-1 0))", ":7: `Y_1-1` is neither"),
        (HEAD + BOX + "(assert (<= Y_0 nan))", "`nan` is neither"),
        (HEAD + BOX + "(assert (<= Y_0 1e999))", "beyond the range"),
        (HEAD + BOX + "(assert (<= Y_0 1e999999999))", "number in range"),
        (HEAD + BOX + "(assert (<= (* Y_0 Y_1) 0))", "only linear terms"),
        (HEAD + BOX + "(assert (<= (/ Y_0 0) 0))", "divides by zero"),
        (HEAD + BOX + "(assert (<= Y_0 0)", ":6: the file ends inside"),
        (HEAD + BOX + "(assert (<= Y_0 0)))", ":6: `.` stands outside"),
        (HEAD + BOX + "(assert (<= Y_0 0) (<= Y_1 0))", "takes one condition"),
        (HEAD + BOX + "(push 1)", "not a command"),
        (HEAD + "(assert " + "(not " * 100_000, "nested deeper"),
        ("(vnnlib-version <2.0>)", "VNN-LIB 2"),
        ("", "declares 0 inputs"),
    ],
    ids=lambda text: text[-24:],
)
def test_faults_are_refused_with_their_place(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_deepest_nesting_allowed_is_read(read):
    nested = "(or (> Y_1 1) (and (> Y_0 0) " * 98 + "(> Y_0 1)" + "))" * 98
    (part,) = read(f"{HEAD}{BOX}(assert {nested})").claim.parts
    assert part.source.confirm(part.query, np.array([1.0, -1.0])).violates
    assert pickle.loads(pickle.dumps(part)).query.violation == part.query.violation


def test_scrambled_queries_are_read_or_refused(read):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        text = f"{HEAD}{BOX}(assert {random_condition(rng, 2)[0]})"
        tokens = text.replace("(", " ( ").replace(")", " ) ").split()
        tokens[rng.integers(20, len(tokens))] = rng.choice([*tokens, "", "()"])
        try:
            read(" ".join(tokens))
        except InputError:
            refused += 1
    assert 100 < refused < 300
