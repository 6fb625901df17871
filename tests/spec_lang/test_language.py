"""Syntax, scoping and evaluation, on goals whose truth needs no model."""

import gzip
import subprocess
import sys

import pytest
from support.theories import compiled, counterexamples, holds_on_grid, leaves, linear_model, theory

from caisar.nir.errors import InputError
from caisar.spec_lang.check import check_theory
from caisar.spec_lang.compiler import compile_theory

DEFINITIONS = """
  use int.ComputerDivision as C
  use int.EuclideanDivision
  use real.Real
  type pair 'a = { first: 'a; second: 'a }
  function swap (p: pair 'a) : pair 'a = { first = p.second; second = p.first }
  function twice (f: 'a -> 'a) (x: 'a) : 'a = f (f x)
  function (++) (a b: int) : int = 10 * a + b
  let rec function factorial (n: int) : int variant { n } =
    if n = 0 then 1 else n * factorial (n - 1)
  type turn = Left | Straight | Right
  function side (a: turn) : int = match a with | Left | Right -> 1 | _ -> 0 end
  predicate unit (x: t) = (0.0:t) .<= x .<= (1.0:t)
"""

TRUE = [
    "1 + 2 * 3 = 7",
    "10 - 3 - 2 = 5",
    "- 2 * 3 + 7 = 1",
    "1 ++ 2 * 2 = 14",
    "(*) 2 3 = (+) 1 5",
    "Int.(-) 3 1 = 2",
    "true \\/ false /\\ false",
    "false -> false -> false",
    "false -> true <-> false",
    "not (false <-> false -> false)",
    "not 1 < 2 < 2",
    "not false /\\ true",
    "0 <= 1 <= 1 <> 2",
    "(if true then 1 else 2 + 10) = 1",
    "true /\\ forall i. 0 <= i < 2 -> i < 2 /\\ i >= 0",
    "1_000 = 0x3e8 = 0b1111101000 = 0o1750",
    "(0x1.8p-1:t) = (75e-2:t) = (0.75:t)",
    "(-0.5:t) = .- (0.5:t)",
    "(0.1:t) .+ (0.2:t) <> (0.3:t)",
    "(0.1:t) = (0.1000000000000000055511151231257827021181583404541015625:t)",
    "0.1 + 0.2 = 0.3",
    "(1.0:t) ./ (3.0:t) .* (3.0:t) = (1.0:t)",
    "div (-7) 2 = -4 /\\ mod (-7) 2 = 1 /\\ div 7 (-2) = -3 /\\ C.div (-7) 2 = -3",
    "(swap { first = 1; second = 2 }).first = 2",
    "first (swap { first = true; second = false }) = false",
    "{ { first = 1; second = 2 } with second = 1 } = { second = 1; first = 1 }",
    "twice (fun n -> n * n) 3 = 81 /\\ twice neg (1.0:t) = (1.0:t)",
    "let add a b = a + b in let next = add 1 in next 2 = 3",
    "let x = 1 in let f = fun _ -> x in let x = 2 in f x = 1",
    "factorial 20 = 2432902008176640000",
    '"(* kept *)" <> "" (* a (* nested *) comment with (*) *)',
    "[@expl:anything] 1 = 1",
    "length (init 3 (fun i -> i)) - 1 = 2",
    "(map (init 3 (fun i -> i)) (fun n -> n * n))[2] = 4",
    'sum (of_string "1, 2/4") = (1.5:t)',
    'append (of_string "1") (sub (of_string "2, 3, 4") 1 2) = of_string "1, 3, 4"',
    'update (of_string "1, 2") 0 (5.0:t) + of_string "1, 1" = of_string "6, 3"',
    "numof (fun i -> mod i 3 = 0) 0 10 = 4",
    "exists i. i * i = 49 /\\ 0 <= i <= 9",
    "exists i. 3 * i = 12",
    "not exists i. 3 * i = 13",
    "forall i. i = 2 \\/ i = 40 -> mod i 2 = 0",
    "forall i j. 0 <= i < j < 5 -> i <= 3",
    "forall j i. 0 <= i < j < 5 -> j >= 1",
    "exists i j. 0 <= i < j < 5 /\\ i + j = 7",
    "not exists i j. 0 <= i < j < 5 /\\ i + j = 8",
    "forall i. 5 <= i < 5 -> false",
    "forall i. 0 <= i < 4 -> i * 4611686018427387904 * 4 >= 0",
    "forall a. side a = 0 <-> a = Straight",
    "forall x. unit x -> side (if x .> (0.0:t) then Left else Straight) = 1 \\/ x = (0.0:t)",
    "mul RNE (of_int RNE 2) (sub RTZ (3.0:t) (1.0:t)) = (4.0:t)",
    "forall b: bool. b \\/ not b",
    "forall p: pair int. 0 <= p.first <= 1 -> 0 <= p.second <= 1 -> p.first + p.second <= 2",
    'not ((of_string "1")[5] .> (0.0:t) /\\ false)',
    "forall x. unit x -> x .* x .<= x",
    """forall x. unit x ->
       numof (fun i -> forall y. unit y -> y .<= x .+ Feature.of_int i) 0 3 >= 2""",
    "not exists x. unit x /\\ x .> (1.0:t)",
    "(exists x. unit x /\\ x .< (0.0:t)) -> false",
    "(forall x. unit x -> x .> (0.0:t)) \\/ (forall x. unit x -> x .>= (0.0:t))",
    "forall x. (unit x -> x .>= (0.0:t)) /\\ (unit (.- x) -> x .<= (0.0:t))",
    "forall x. unit x -> (forall y. unit y -> y .>= x) \\/ (forall z. unit z -> z .<= x .+ x)",
    "forall v. has_length v 1 \\/ has_length v 2 -> Vector.forall_ v unit -> sum v .<= (2.0:t)",
]


@pytest.mark.parametrize("statement", TRUE)
def test_it_holds(statement):
    assert holds_on_grid(compiled(statement, DEFINITIONS).claim, 0.5)


@pytest.mark.parametrize(
    "statement",
    [
        *(f"not ({true})" for true in TRUE if "unit" not in true),
        "forall x. unit x -> x .* x .< x",
        """forall x. unit x ->
           numof (fun i -> forall y. unit y -> y .<= x .+ Feature.of_int i) 0 2 >= 2""",
        "forall x. unit x -> (forall y. unit y -> y .>= x) \\/ (forall z. unit z -> z .<= x)",
        "forall v. has_length v 1 \\/ has_length v 2 -> Vector.forall_ v unit -> sum v .<= (1.0:t)",
    ],
)
def test_it_does_not_hold(statement):
    assert not holds_on_grid(compiled(statement, DEFINITIONS).claim, 0.5)


def test_defines_are_read_by_type():
    declared = "val constant n: int val constant e: t val constant v: vector t val constant b: bool"
    goal = 'n = -3 /\\ e = (0.00784313725490196:t) /\\ v = of_string "1, 0.5" /\\ b'
    defines = {"n": "-3", "e": "2/255", "v": "1,.5", "b": "True"}
    assert holds_on_grid(compiled(goal, declared, defines).claim)
    assert not holds_on_grid(compiled(goal, declared, defines | {"n": 3}).claim)


def test_an_axiom_is_a_hypothesis_and_a_lemma_is_a_goal():
    source = theory("n > 0", "val constant n: int lemma Early: n > 0 axiom A: n > 5")
    early, late = compile_theory(source, {"n": 0})
    assert not holds_on_grid(early.claim)
    assert holds_on_grid(late.claim) and "vacuously" in late.warnings[0]


def test_a_contract_also_checks_the_requirements_of_its_calls():
    functions = """
      let half (x: t) : t requires { (0.0:t) .<= x .<= (2.0:t) } ensures { result .<= (1.0:t) }
        = x ./ (2.0:t)
      let careful (y: t) : t requires { (-1.0:t) .<= y .<= (1.0:t) }
        = if y .>= (0.0:t) then half y else y
      let careless (y: t) : t requires { (-1.0:t) .<= y .<= (1.0:t) } returns { r -> r .<= (1.0:t) }
        = let z = y in half z"""
    goals = {goal.name: goal.claim for goal in compile_theory(theory("true", functions), {})}
    assert holds_on_grid(goals["half'vc"]) and holds_on_grid(goals["careful'vc"])
    assert counterexamples(*leaves(goals["careless'vc"])) == {(-1.0,)}


SCOPES = """
theory A constant a: int = 1 constant shared: int = 1 end
theory B use export A constant b: int = 2 end
theory C constant shared: int = 3 end
theory Hidden use A use C as Alias end
"""


@pytest.mark.parametrize(
    "body",
    [
        "use B goal G: a = 1 /\\ B.a = 1 /\\ b = 2",
        "use A use C goal G: shared = 3 /\\ A.shared = 1 /\\ A.(shared) = 1",
        "use A use C as D goal G: shared = 1 /\\ D.shared = 3",
        "use A use import C as D goal G: shared = D.shared",
        "use A, A constant a: int = 7 goal G: a = 7",
        "use Hidden goal G: Alias.shared = 3",
    ],
)
def test_names_are_scoped_as_in_why3(body):
    [goal] = compile_theory(f"{SCOPES} module M {body} end", {})
    assert holds_on_grid(goal.claim)


@pytest.mark.parametrize("body", ["use Hidden goal G: a = 1", "use A as D goal G: a = 1"])
def test_names_that_are_not_passed_on_are_unknown(body):
    with pytest.raises(InputError, match="unknown name `a`"):
        check_theory(f"{SCOPES} theory M {body} end")


def test_the_names_of_older_releases_still_work():
    source = """use ieee_float.Float64 use interpretation.Vector use caisar.Vector
      use interpretation.NeuralNetwork
      constant net: nn = read_neural_network "net" ONNX
      goal G: (net @@ of_string "2")[0] = (6.0:t)"""
    [goal] = compile_theory(source, {}, resources={"net": linear_model([[3]])})
    assert holds_on_grid(goal.claim)


def test_goals_are_selected_as_in_caisar():
    source = "theory A goal X: true goal Y: true end theory B goal X: true goal Z: true end"

    def selected(**options):
        return [goal.theory + goal.name for goal in compile_theory(source, {}, **options)]

    assert selected() == ["AX", "AY", "BX", "BZ"]
    assert selected(goals=[":X"]) == ["AX", "BX"]
    assert selected(goals=["A:Y,X"]) == ["AX", "AY"]
    assert selected(goals=["Y"], theories=["B"]) == ["AY", "BX", "BZ"]


def test_files_are_found_on_the_load_path_however_they_were_saved(tmp_path):
    (tmp_path / "lib/mine").mkdir(parents=True)
    saved = "\ufefftheory Sizes\r\n\t(* é *) constant n: int = 4\r\nend\r\n".encode()
    (tmp_path / "lib/mine/sizes.mlw.gz").write_bytes(gzip.compress(saved))
    (main := tmp_path / "main.why").write_text("use mine.sizes.Sizes goal G: n = 4")
    [goal] = compile_theory(main, {}, load_path=[tmp_path / "lib"])
    assert holds_on_grid(goal.claim)


def test_files_that_use_each_other_are_refused(tmp_path):
    (tmp_path / "a.mlw").write_text("theory A use b.B end")
    (tmp_path / "b.mlw").write_text("theory B use a.A end")
    with pytest.raises(InputError, match="uses itself"):
        check_theory(tmp_path / "a.mlw")


def test_checking_does_not_load_numpy():
    script = f"""import sys; from caisar.spec_lang.check import check_theory
check_theory({theory("true")!r}); sys.exit("numpy" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
