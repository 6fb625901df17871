"""Unusual shapes of goals, with answers worked out by hand; and vacuity and units within them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.theories import compiled, dataset, holds_on_grid, linear_model, only_query, theory

import caisar
from caisar.models.readers import read_model
from caisar.nir import graph
from caisar.nir.curves import Curve
from caisar.nir.errors import InputError
from caisar.nir.formula import FALSE
from caisar.spec_lang.vnnlib import compile_vnnlib

ROWS, LABELS = np.array([[0.9, 0.1], [0.1, 0.9], [0.55, 0.45], [0.2, 0.8]]), [0, 1, 0, 0]
OBJECTS = {
    "net": linear_model([[1, 0], [0, 1], [-1, -1]]),
    "rows": dataset(ROWS, LABELS),
    "pixels": dataset(np.vstack([ROWS[:3], 255 * ROWS[3]]), LABELS),
}
DEFINITIONS = r"""
  use caisar.robust.ClassRobustVector
  val constant net: string  val constant rows: string  val constant pixels: string
  constant m: model = read_model net
  constant d: dataset = read_dataset rows
  constant raw: dataset = read_dataset pixels
  constant classes: Label.bounds = Label.{ lower = 0; upper = 2 }
  predicate unit (v: t) = #0 .<= v .<= #1
  predicate small (v: vector t) = has_length v 2 /\ bounded_by_epsilon v #0.1
  predicate right (l: int) (x: vector t) = in_top_k classes m 1 x l
  predicate firm (l: int) (x: vector t) =
    robust_strict Feature.{ lower = #0; upper = #1 } classes m #0.1 l x
  predicate moved (v: vector t) (l: int) (x: vector t) =
    let y = Vector.(x + v) in Vector.forall_ y unit -> right l y
"""
# Raw inputs are 100 to 300, normalised ones -1 to 1, and the one layer doubles them.
NNET = "1,1,1,1\n1,1\n0\n100\n300\n200,0\n100,1\n2\n0\n"


def floats(text):
    """`#2` is short for `(2.0:t)`."""
    return re.sub(r"#(-?[\d.]+)", lambda number: f"({float(number[1])}:t)", text)


def verified(goal):
    options = caisar.Options(prover="interval", jobs=1, measure=True)
    return caisar.verify(floats(theory(goal, DEFINITIONS)), OBJECTS, options).goals[0]


@pytest.mark.parametrize(
    ("goal", "holds"),
    [
        (r"(forall x. unit x -> x .< #0.5) \/ (forall x. unit x -> x .>= #0.5)", False),
        (r"forall z. unit z -> (forall x. unit x -> x .< z) \/ forall x. unit x -> x .>= z", False),
        (r"(exists x. unit x /\ x .> #1) -> false", True),
        (r"(exists x. unit x /\ x .>= #1) -> false", False),
        ("forall x. unit x -> forall x. #2 .<= x .<= #3 -> x .<= #1", False),
        ("forall x. #0 .<= #-2 .* x .<= #1 -> x .> #-0.5", False),
        ("forall x. #0 .<= #-2 .* x .< #1 -> x .> #-0.5", True),
        ("forall x. #-1 .<= x .<= #2 -> unit x", False),
        ("forall x. (if x .> #0 then x .<= #1 else x .>= #-1) -> x .> #-1", False),
        ("forall x. #-3 .<= x .<= #3 -> (unit x <-> false) -> x .< #0", False),
        ("forall x y. unit x -> y = #2 .* x -> is_int y -> x <> #0.5", False),
        ("forall x y z. unit x -> abs (y .- x) .<= #1 -> abs (z .- y) .<= #1 -> z .< #3", False),
        ("forall x y z. unit x -> abs (y .- x) .<= #1 -> abs (z .- y) .<= #1 -> z .<= #3", True),
    ],
)
def test_goal_has_the_answer_found_by_hand(goal, holds):
    claim = compiled(floats(goal), floats("predicate unit (v: t) = #0 .<= v .<= #1")).claim
    assert holds_on_grid(claim, 0.5) is holds


@pytest.mark.parametrize(
    "goal",
    [
        "count raw firm + count d firm >= 5",
        "forall v. small v -> count raw (moved v) >= 2",
        "forall v. small v -> count raw (moved v) <= 3",
        "forall v. small v -> count raw (moved v) + count d (moved v) >= 4",
        "forall v. small v -> count raw (moved v) >= count d (moved v)",
        "forall v. small v -> Feature.of_int (count raw (moved v)) .>= #2",
        r"forall v. small v -> count raw (moved v) >= 2 \/ count d (moved v) >= 2",
        r"forall v. small v -> CSV.forall_ raw (moved v) \/ CSV.forall_ d (moved v)",
        "forall v. small v -> count raw (fun l x -> firm l Vector.(x + v)) >= 1",
        "forall v. small v -> count raw (fun l x -> firm l Vector.(x + v)) + count d firm >= 7",
        "forall e. unit e -> count raw firm + count d firm >= 1",
        "forall v. small v -> CSV.forall_ d (fun _ _ -> count raw (moved v) >= 2)",
        r"""forall v. has_length v 2 -> bounded_by_epsilon v #300 ->
           (small v -> count raw (moved v) >= 2) /\ v[0] .< #301""",
    ],
)
def test_a_row_with_an_empty_region_is_an_error_in_any_count(goal):
    with pytest.raises(InputError, match=r"rows\.csv:5: no point meets the hypotheses"):
        verified(goal)


@pytest.mark.parametrize(
    "goal",
    [
        "forall v. small v -> count d (moved v) + count d (moved v) >= 4",
        r"""forall e. e = #0 \/ e = #-204 -> count raw (fun l x ->
           unit (x[1] .+ e) -> right l x) + count d right >= 6""",
        """CSV.forall_ d (fun l x -> CSV.forall_ d (fun k y ->
           l <> k -> (m @@ x)[0] <> (m @@ y)[0]))""",
        """CSV.forall_ d (fun _ x -> let y = m @@ x in
           CSV.forall_ d (fun k _ -> y[2] .< y[k]))""",
        r"""forall e. #-205 .<= e .<= #0 -> (unit e -> e = #0) /\
           CSV.forall_ raw (fun _ x -> unit (x[1] .+ e) -> (m @@ x)[0] .> #0)""",
        "forall k. 0 <= k < 2 -> CSV.forall_ d (fun l x -> l = k -> (m @@ x)[k] .> #0)",
    ],
)
def test_rows_that_all_have_a_say_somewhere_are_not_called_vacuous(goal):
    result = verified(goal)
    assert (result.verdict.value, list(result.warnings)) == ("Valid", [])


def test_a_premise_on_the_data_alone_selects_rows():
    goal = """forall v. small v -> count raw (fun l x ->
        unit x[0] -> unit (x[0] .+ v[0]) -> right l Vector.(x + v)) >= 3"""
    assert verified(goal).verdict.value == "Valid"


@pytest.mark.parametrize(("order", "verdict"), [(".<", "Valid"), (".>", "Invalid")])
def test_what_stands_beside_a_count_adds_no_rows_to_it(order, verdict):
    result = verified(rf"count d firm >= 4 \/ (m @@ features_at d 0)[0] {order} #1")
    assert (result.verdict.value, result.count.lower) == (verdict, 2)


def test_an_upper_limit_on_a_count_says_what_is_counted():
    result = verified("count d right <= 3")
    assert result.count.lower == 1
    assert "of the other rows" in result.warnings[0]


def test_nnet_refuses_raw_units_and_names_its_own(tmp_path):
    def goals(network, lower, upper):
        (tmp_path / "net.nnet").write_text(network)
        (tmp_path / "q.vnnlib").write_text(
            "(declare-const X_0 Real) (declare-const Y_0 Real)"
            f"(assert (<= {lower} X_0 {upper})) (assert (<= Y_0 0))"
        )
        model = read_model(tmp_path / "net.nnet")
        text = floats(
            f"forall x. has_length x 1 -> #{lower} .<= x[0] .<= #{upper} ->"
            ' (read_model "net" @@ x)[0] .> #0'
        )
        return lambda: compile_vnnlib(tmp_path / "q.vnnlib", model), lambda: compiled(
            text, net=model
        )

    for raw in [(NNET, 120, 150), (NNET.replace("100\n300", "0\n300"), 0, 255)]:
        for build in goals(*raw):
            with pytest.raises(InputError, match="input 0 is given in the header's raw units"):
                build()
    for build in goals(NNET, -0.8, -0.5):
        assert "normalised units" in build().warnings[0]
    for build in goals(NNET.replace("200,0\n100,1", "0,0\n1,1"), 120, 150):
        assert not build().warnings


@pytest.mark.parametrize(
    ("units", "x", "y"), [("in_raw_units", 150, 2), ("in_normalised_units", 150, 300)]
)
def test_a_theory_can_choose_the_units_of_an_nnet(units, x, y, tmp_path):
    (tmp_path / "net.nnet").write_text(NNET.replace("200,0\n100,1", "200,5\n100,3"))
    text = f'({units} (read_model "net") @@ make 1 v)[0] = #{y}'
    goal = compiled(floats(f"forall v. v = #{x} -> {text}"), net=read_model(tmp_path / "net.nnet"))
    assert holds_on_grid(goal.claim) and not goal.warnings


def test_names_match_whatever_their_case_and_spacing():
    model = linear_model(np.eye(2), class_names=("caf\u00e9", "True"), feature_names=("a_b", "c"))
    rows = dataset([[1, 0], [0, 1]], ["Cafe\u0301", "TRUE"], ("A B", "C"))
    goal = r"""let m = read_model "m" in let d = read_labelled m "d" in
        column d "a_b" = 0 /\ column_matches d "a_*" 0 /\
        CSV.forall_ d (fun l x -> (m @@ x)[l] = (1.0:t))"""
    assert holds_on_grid(compiled(goal, m=model, d=rows).claim)
    goal = 'CSV.forall_ (read_dataset "d") (fun _ x -> sum (read_model "m" @@ x) = (1.0:t))'
    for columns in [("C", "A B"), ("c", "other")]:
        with pytest.raises(InputError, match="not in the order"):
            compiled(goal, m=model, d=replace(rows, columns=columns))


# Each shortcut of the compiler, on a goal whose answer changes if it is taken wrongly.
SHORTCUTS = floats("""
  predicate unit (v: t) = #0 .<= v .<= #1
  constant d: dataset = read_dataset "d"
  predicate exceeded (z: t) (_: int) (x: vector t) = exists e. unit e /\\ e .> x[0] .+ z
""")


def goal_of(text, **resources):
    return compiled(floats(text), SHORTCUTS, d=dataset([[0], [0.5], [1]], [0, 0, 0]), **resources)


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("forall z. unit z -> count d (exceeded z) <= 1", False),
        ("forall z. unit z -> count d (exceeded z) <= 2", True),
        ("forall z. unit z -> 2 * count d (fun _ x -> x[0] .>= z) >= 3", False),
        ("forall z. unit z -> 2 * count d (fun _ x -> x[0] .>= z) >= 1", True),
        ("forall x y. unit x -> is_int y -> abs (y .- x) .<= #0.5 -> y = x", False),
        (r"forall v. v = #0.5 \/ v = #1 -> count d (fun _ x -> x[0] .< v) >= 2", False),
        (
            r"""forall z. unit z -> ((forall x. #1 .<= x .<= #0 -> x .< z) /\ z .< #1)
                \/ (forall y. unit y -> y .> z)""",
            False,
        ),
        ("forall x. has_length x 2 -> x[0] = #3 -> unit x[1] -> x[0] ./ #3 .+ x[1] .>= #1", True),
        ("forall v. unit v -> (if v .< #0.5 then #0.5 else min v #0.25) = #0.25", False),
        ("forall x. unit x -> max x #0.5 .* #-1 .<= #-0.5", True),
    ],
)
def test_a_shortcut_keeps_the_answer(text, holds):
    assert holds_on_grid(goal_of(text).claim, 0.5) is holds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("forall x. x .* x .<= #1", "`x` has no lower bound"),
        (
            """forall x. has_length x 3 -> unit x[0] ->
               let s = #2 .* x[0] .+ x[1] in s .* s .<= #4""",
            r"`x\[1\]` has no lower bound",
        ),
        ("forall x. unit x -> is_int (#2 .* x) -> x <> #0.5", "`is_int` can only be"),
    ],
)
def test_nothing_is_assumed_that_was_not_written(text, message):
    with pytest.raises(InputError, match=message):
        goal_of(text)


def test_bounds_too_close_to_tell_apart_are_not_taken_to_cross():
    twice = graph.mapped(Curve.SIGMOID, graph.take(graph.free(1), [0, 0]))
    text = 'let y = read_model "m" @@ make 1 #1 in forall v. y[0] .<= v .<= y[1] -> v .> #1'
    assert only_query(goal_of(text, m=graph.Graph(1, twice))).violation != FALSE
