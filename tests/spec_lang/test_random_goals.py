"""Random goals, each written twice: in the language, and as plain Python on fractions.

Both must have the same counterexamples on a grid, where ties are everywhere. This holds the
evaluator, the extraction of boxes and the lowering to the meaning of the text.
"""

import operator
import random
from fractions import Fraction
from itertools import product

from support.seeds import seeded
from support.theories import compiled, counterexamples, leaves

from caisar.nir import graph

WEIGHTS = [[1, -1], [2, 1]]
NETWORK = graph.Graph(2, graph.relu(graph.linear(WEIGHTS, graph.free(2))))
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS = ORDERS | {"=": operator.eq, "<>": operator.ne}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
CONNECTIVES = {
    "/\\": lambda a, b: a and b,
    "\\/": lambda a, b: a or b,
    "->": lambda a, b: not a or b,
    "<->": operator.eq,
}


def run(x):
    return [max(0, sum(w * v for w, v in zip(row, x, strict=True))) for row in WEIGHTS]


class Writer:
    """Each method returns a term's text, and its value as a function of the variables."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, depth, simple, compound, scope):
        rule = self.random.choice(simple if depth <= 0 else compound)
        return rule(depth - 1, scope)

    def binary(self, table, operand, depth, scope, dot=""):
        symbol = self.random.choice(list(table))
        (a, f), (b, g) = operand(depth, scope), operand(depth, scope)
        dot *= symbol != "<>"
        return f"({a} {dot}{symbol} {b})", lambda e: table[symbol](f(e), g(e))

    def conditional(self, operand):
        def rule(depth, scope):
            c, test = self.prop(depth, scope)
            (a, f), (b, g) = operand(depth, scope), operand(depth, scope)
            return f"(if {c} then {a} else {b})", lambda e: f(e) if test(e) else g(e)

        return rule

    def index(self, _depth, scope):
        name = self.random.choice([*scope, *scope, "0", "1"])
        value = (lambda e: e[name]) if name in scope else lambda _: int(name)
        return (
            (f"(1 - {name})", lambda e: 1 - value(e))
            if self.random.random() < 0.3
            else (name, value)
        )

    def integer(self, depth, scope):
        def count(depth, scope):
            i = f"i{len(scope)}"
            text, body = self.prop(depth, (*scope, i))
            return f"(numof (fun {i} -> {text}) 0 2)", lambda e: sum(
                body(e | {i: k}) for k in (0, 1)
            )

        def total(depth, scope):
            return self.binary({"+": operator.add, "-": operator.sub}, self.integer, depth, scope)

        return self.pick(depth, [self.index], [count, total, self.conditional(self.integer)], scope)

    def number(self, _depth=0, _scope=()):
        value = self.random.randint(-1, 2)
        return f"({value}.0:t)", lambda _: Fraction(value)

    def element(self, depth, scope):
        (v, vector), (i, index) = self.vector(depth, scope), self.index(depth, scope)
        return f"{v}[{i}]", lambda e: vector(e)[index(e)]

    def real(self, depth, scope):
        def call(depth, scope):
            (a, f), (b, g) = self.real(depth, scope), self.real(depth, scope)
            return self.random.choice(
                [
                    (f"(max {a} {b})", lambda e: max(f(e), g(e))),
                    (f"(min {a} {b})", lambda e: min(f(e), g(e))),
                    (f"(abs {a})", lambda e: abs(f(e))),
                    (f"({a} ./ (-3.0:t))", lambda e: Fraction(f(e)) / -3),
                    (f"(if {a} .> {b} then {b} else {a})", lambda e: min(f(e), g(e))),
                    (f"(clamp {a})", lambda e: max(0, min(1, f(e)))),
                ]
            )

        def total(depth, scope):
            v, vector = self.vector(depth, scope)
            return f"(sum {v})", lambda e: sum(vector(e))

        def converted(depth, scope):
            n, integer = self.integer(depth, scope)
            return f"(Feature.of_int {n})", integer

        def arithmetic(depth, scope):
            return self.binary(ARITHMETIC, self.real, depth, scope, ".")

        compound = [call, arithmetic, arithmetic, total, converted, self.element]
        simple = [self.number, self.element, self.element]
        return self.pick(depth, simple, [*compound, self.conditional(self.real)], scope)

    def vector(self, depth, scope):
        def variable(_depth, _scope):
            name = self.random.choice("ab")
            return name, lambda e: e[name]

        def built(depth, scope):
            i = f"i{len(scope)}"
            text, body = self.real(depth, (*scope, i))
            return f"(init 2 (fun {i} -> {text}))", lambda e: [body(e | {i: k}) for k in (0, 1)]

        def output(depth, scope):
            v, vector = self.vector(depth, scope)
            return f"(nn @@ {v})", lambda e: run(vector(e))

        return self.pick(depth, [variable], [built, output, self.conditional(self.vector)], scope)

    def prop(self, depth, scope):
        def comparison(depth, scope):
            return self.binary(COMPARISONS, self.real, depth, scope, ".")

        def quantified(depth, scope):
            i = f"i{len(scope)}"
            text, body = self.prop(depth, (*scope, i))
            word, joint, fold = self.random.choice([("forall", "->", all), ("exists", "/\\", any)])
            return f"({word} {i}. 0 <= {i} < 2 {joint} {text})", lambda e: fold(
                body(e | {i: k}) for k in (0, 1)
            )

        def negated(depth, scope):
            text, body = self.prop(depth, scope)
            return f"(not {text})", lambda e: not body(e)

        compound = [
            comparison,
            quantified,
            negated,
            lambda depth, scope: self.binary(CONNECTIVES, self.prop, depth, scope),
            lambda depth, scope: self.binary(COMPARISONS, self.integer, depth, scope),
        ]
        return self.pick(depth, [comparison], compound, scope)

    def linear_hypothesis(self):
        (a, f), (b, g), (c, h) = self.element(0, ()), self.element(0, ()), self.number()
        symbol = self.random.choice([*COMPARISONS, "=", "="])
        sign = self.random.choice("+-")
        text = f"{a} .{sign} {b} {'' if symbol == '<>' else '.'}{symbol} {c}"
        return text, lambda e: COMPARISONS[symbol](ARITHMETIC[sign](f(e), g(e)), h(e))


def assert_same_counterexamples(hypotheses, conclusion):
    premises = "".join(f"{text} ->\n" for text, _ in hypotheses)
    goal = compiled(
        f"""let nn = read_model "nn" in forall a b: vector t. has_length b (length a) -> {premises}
        (forall i. valid_index a i -> abs a[i] .<= (1.0:t) /\\ (0.0:t) .<= b[i] .<= (1.0:t)) ->
        has_length a 2 -> {conclusion[0]}""",
        """function clamp (v: t) : t =
             if v .< (0.0:t) then (0.0:t) else if v .> (1.0:t) then (1.0:t) else v""",
        nn=NETWORK,
    )
    expected = set()
    for point in product((-1, 0, 1), (-1, 0, 1), (0, 1), (0, 1)):
        given = {"a": point[:2], "b": point[2:]}
        if all(holds(given) for _, holds in hypotheses) and not conclusion[1](given):
            expected.add(point)
    assert set().union(*map(counterexamples, leaves(goal.claim))) == expected


@seeded(25)
def test_a_random_conclusion_keeps_its_meaning(seed):
    assert_same_counterexamples([], Writer(seed).prop(4, ()))


@seeded(25)
def test_random_hypotheses_describe_the_same_region(seed):
    writer = Writer(seed)
    hypotheses = [writer.linear_hypothesis() for _ in range(writer.random.randint(1, 3))]
    hypotheses += [writer.prop(2, ()) for _ in range(writer.random.randint(0, 1))]
    assert_same_counterexamples(hypotheses, ("false", lambda _: False))
