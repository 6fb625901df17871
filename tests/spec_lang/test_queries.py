"""The shape of compiled queries, on which the provers' speed rests, and the way back from them."""

import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from support.graphs import random_network
from support.queries import k_uap
from support.theories import compiled, counterexamples, dataset, leaves, linear_model, only_query

from caisar.nir import boxes, graph
from caisar.nir.confirm import confirm
from caisar.nir.formula import FALSE, TRUE, atoms

RANDOM = np.random.default_rng(0)
NETWORK = random_network(RANDOM, (6, 5, 3))
ROWS = dataset(RANDOM.uniform(0, 1, (7, 6)), [0, 1, 2, 0, 1, 2, 0])
BEFORE = """
  use caisar.robust.ClassRobustCSV
  use caisar.relational.UAP
  use caisar.types.Image
  constant nn: model = read_model "nn"
  constant rows: dataset = read_dataset "rows"
  constant eps: t = (0.1:t)
  constant classes: Label.bounds = Label.{ lower = 0; upper = 2 }
  constant pixels: Feature.bounds = Feature.{ lower = (0.0:t); upper = (1.0:t) }
  predicate cube (n: int) (x: vector t) = has_length x n /\\ Vector.forall_ x (Feature.valid pixels)
"""


def goal_of(statement, nn=NETWORK, rows=ROWS):
    return compiled(statement, BEFORE, nn=nn, rows=rows)


def ends(query):
    return [end.tolist() for end in boxes.exact_ends(query.box, query.row)]


def parts_of(query):
    return query.box, query.violation, query.assumption, query.failures


def test_k_uap_is_one_query_on_executions_of_row_plus_delta():
    query = only_query(goal_of("k_uap classes nn rows eps 5"))
    expected = k_uap(NETWORK, ROWS.features, list(map(int, ROWS.labels)), 0.1, keep=5)
    assert parts_of(query) == parts_of(expected)


@pytest.mark.parametrize(
    "by_hand",
    [
        """forall noise: vector t.
           (forall k. 0 <= k < length noise -> noise[k] .<= eps /\\ .- eps .<= noise[k]) ->
           has_length noise 6 ->
           5 <= count rows (fun truth image ->
             let scores = nn @@ (noise + image) in
             forall other. other <> truth -> 0 <= other <= 2 -> scores[other] .< scores[truth])""",
        """forall d. has_length d (width rows) /\\ Vector.forall_ d (fun v -> abs v .<= eps) ->
           count rows (fun l x -> let y = nn @@ mapi x (fun i v -> v .+ d[i]) in
             exists j. Label.valid classes j /\\ j <> l /\\ y[j] .>= y[l]) < 3""",
        "hamming classes nn rows eps 2",
    ],
)
def test_k_uap_by_hand_is_the_same_query(by_hand):
    library = only_query(goal_of("k_uap classes nn rows eps 5"))
    assert parts_of(only_query(goal_of(by_hand))) == parts_of(library)


@pytest.mark.parametrize(("at_least", "violation"), [(0, FALSE), (8, TRUE)])
def test_a_settled_count_can_still_be_measured(at_least, violation):
    query = only_query(goal_of(f"k_uap classes nn rows eps ({at_least})"))
    assert query.violation == violation and len(query.failures) == 7


def test_rows_share_their_box_and_their_labels_formula():
    claim = goal_of("robust pixels classes nn rows eps").claim
    queries = [part.query for part in claim.parts]
    assert claim.over_rows and claim.needed == 7
    assert [part.row for part in claim.parts] == list(range(7))
    assert len({id(query.box) for query in queries}) == 1
    assert len({id(query.violation) for query in queries}) == 3
    row = [Fraction(value) for value in ROWS.features[4]]
    radius = Fraction(0.1)
    assert ends(queries[4]) == [
        [max(0, x - radius) for x in row],
        [min(1, x + radius) for x in row],
    ]


def test_a_map_over_an_image_is_a_few_nodes():
    wide = linear_model(np.ones((1, 3072)))
    statement = """forall x. cube 3072 x ->
      (nn @@ normalise (of_string "0.4, 0.5, 0.6") (of_string "0.2, 0.3, 0.1") x)[0] .> (0.0:t)"""
    [atom] = atoms(only_query(goal_of(statement, wide)).violation)
    assert len(list(graph.walk([atom.node]))) <= 10


def test_comparisons_of_one_output_share_a_node():
    statement = "forall x. cube 6 x -> let y = nn @@ x in y[1] .< y[0] \\/ y[2] .< y[0]"
    assert len({atom.node for atom in atoms(only_query(goal_of(statement)).violation)}) == 1


def test_equalities_shrink_the_box_and_a_difference_becomes_a_coordinate():
    [leaf] = leaves(
        goal_of("""forall a b. cube 6 a -> cube 6 b -> (forall i. 0 < i < 6 -> a[i] = b[i]) ->
          a[0] .+ (0.25:t) .<= b[0] -> (nn @@ a)[0] .< (nn @@ b)[0]""").claim
    )
    assert ends(leaf.query) == [[0] * 6 + [0.25], [0.75] + [1] * 6]
    values = leaf.source.variables(leaf.query, np.array([0.5, 0, 0, 0, 0, 1, 0.25]))
    assert values["b"].tolist() == [0.75, 0, 0, 0, 0, 1]
    assert leaf.source.confirm(leaf.query, np.array([0.5, 0, 0, 0, 0, 1, 0.75])) is None


def test_missing_bounds_are_inferred_and_kept_exact():
    statement = """forall a b. (0.0:t) .<= a -> (0.0:t) .< b -> (3.0:t) .* a .+ b .<= (1.0:t) ->
      a .* b .< (1.0:t)"""
    [leaf] = leaves(goal_of(statement).claim)
    assert ends(leaf.query) == [[0, 0], [Fraction(1, 3), 1]]
    assert leaf.source.confirm(leaf.query, np.array([0.25, 0.0])) is None
    assert leaf.source.confirm(leaf.query, np.array([Fraction(1, 6), Fraction(1, 2)])) is not None


def test_a_union_of_boxes_is_several_obligations():
    statement = """forall a. (0.0:t) .<= a .<= (1.0:t) \\/ (4.0:t) .<= a .<= (5.0:t) -> a .< eps"""
    assert [ends(leaf.query) for leaf in leaves(goal_of(statement).claim)] == [
        [[0], [1]],
        [[4], [5]],
    ]


def test_alternatives_too_many_to_split_still_bound_the_box():
    statement = """forall x. has_length x 9 ->
      (forall i. valid_index x i -> x[i] = (0.0:t) \\/ x[i] = (2.0:t)) -> sum x .< (17.0:t)"""
    query = only_query(goal_of(statement))
    assert query.box.integral == tuple(range(9)) and ends(query) == [[0] * 9, [2] * 9]
    assert confirm(query, np.full(9, 2.0)).violates and confirm(query, np.ones(9)) is None


def test_a_count_over_a_union_stays_one_query():
    statement = """forall v. (0.0:t) .<= v .<= (1.0:t) \\/ (3.0:t) .<= v .<= (4.0:t) ->
      count rows (fun _ x -> x[0] .> v) >= 1"""
    [leaf] = leaves(goal_of(statement, rows=dataset([[1]], [0])).claim)
    assert counterexamples(leaf) == {(1.0,), (3.0,), (4.0,)}


def test_an_element_that_is_ignored_needs_no_bounds():
    statement = """forall x. has_length x 6 -> (forall i. 0 < i < 6 -> Feature.valid pixels x[i]) ->
      (nn @@ update x 0 eps)[0] .> eps"""
    assert ends(only_query(goal_of(statement))) == [[0] * 6, [0] + [1] * 5]


def test_boolean_structure_is_not_multiplied_out():
    statement = """forall x. cube 200 x ->
      exists i. 0 <= i < 100 /\\ x[2 * i] .> eps /\\ x[2 * i + 1] .> eps"""
    assert len(atoms(only_query(goal_of(statement)).violation)) == 200


def test_a_clip_written_with_if_needs_no_jump():
    statement = """forall x. cube 6 x -> (nn @@ map x (fun v ->
      if v .< eps then eps else if v .> (0.5:t) then (0.5:t) else v))[0] .> eps"""
    [atom] = atoms(only_query(goal_of(statement)).violation)
    assert not any(isinstance(node.operator, graph.Map) for node in graph.walk([atom.node]))


def test_a_condition_on_the_row_is_decided_row_by_row():
    statement = """CSV.forall_ rows (fun _ row -> row[0] .>= (1.0:t) ->
      forall v. row[1] .<= v .<= (2.0:t) -> v .> (0.0:t))"""
    claim = goal_of(statement, rows=dataset([[1, 0], [0, 5], [1, 1]], [0, 0, 0])).claim
    assert [counterexamples(part) for part in claim.parts] == [{(0.0,)}, set(), set()]


def test_a_premise_on_outputs_may_be_false_around_a_row():
    statement = """CSV.forall_ rows (fun _ row -> forall x. x[0] = row[0] -> has_length x 1 ->
      (nn @@ x)[0] .> (1.0:t) -> false)"""
    claim = goal_of(statement, linear_model([[1]]), dataset([[0], [2]], [0, 0])).claim
    assert [counterexamples(part) for part in claim.parts] == [set(), {(2.0,)}]


def test_each_row_of_a_count_may_have_a_quantifier_of_its_own():
    statement = """forall v. (0.0:t) .<= v .<= (2.0:t) ->
      count rows (fun _ x -> forall e. abs (e .- x[0]) .<= (1.0:t) -> e .>= v) >= 1"""
    [leaf] = leaves(goal_of(statement, rows=dataset([[1], [2]], [0, 0])).claim)
    assert counterexamples(leaf) == {(2.0, 0.0, 1.0), (2.0, 1.0, 1.0)}


def test_two_counts_can_be_compared():
    statement = """forall v. (0.0:t) .<= v .<= (3.0:t) ->
      count rows (fun _ x -> x[0] .> v) >= count rows (fun l _ -> l = 1)"""
    [leaf] = leaves(goal_of(statement, rows=dataset([[1], [2], [3]], [0, 1, 1])).claim)
    assert counterexamples(leaf) == {(2.0,), (3.0,)}


def test_a_witness_is_explained_by_class_name_after_pickling():
    model = linear_model(np.eye(3), class_names=("a", "b", "c"), input_shape=(1, 3))
    statement = "k_uap classes nn (labelled nn rows) eps 2"
    goal = goal_of(statement, model, dataset([[1, 0, 0], [0, 0.5, 0.375]], "ab"))
    [leaf] = pickle.loads(pickle.dumps(leaves(goal.claim)))
    source, query, point = leaf.source, leaf.query, np.array([0, -0.1, 0.1])
    witness = source.confirm(query, point)
    assert witness.violates and witness.failures == {1}
    assert source.explain(query, witness) == ["rows that fail at the witness: 1 (as class c)"]
    assert [source.rival(atom) for atom in atoms(query.failures[1])] == [0, 2]
    assert list(source.variables(query, point)) == ["delta"]
    assert source.model_inputs(query, source.unperturbed(query))[0].tolist() == [[1, 0, 0]]
    assert source.confirm(query, np.nextafter(point, 1)) is None


def test_one_row_of_a_count_is_confirmed_on_the_hypotheses_as_written():
    statement = "forall v. (0.0:t) .<= v .< (3.0:t) -> count rows (fun _ x -> x[0] .> v) >= 3"
    [leaf] = leaves(goal_of(statement, rows=dataset([[1], [2], [3]], [0, 0, 0])).claim)
    confirmed = [leaf.source.confirm(leaf.query, np.array([2.0]), row) for row in range(3)]
    assert [witness.failures for witness in confirmed] == [{0}, {1}, set()]
    assert leaf.source.confirm(replace(leaf.query, assumption=TRUE), np.array([3.0]), 2) is None
