"""A query as a WhyML theory over the reals, exactly: strict comparisons and all."""

from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

from scipy import sparse

from caisar.backends.external.folding import wanted
from caisar.nir import graph as nir
from caisar.nir import traversal
from caisar.nir.arrays import Exact, Integers
from caisar.nir.curves import Curve
from caisar.nir.formula import Atom, Formula, atoms, subformulas
from caisar.nir.query import Query

_Terms: TypeAlias = list[str]

_BINARY: dict[type[nir.Operator], str] = {
    nir.Add: "{0} +. {1}",
    nir.Subtract: "{0} -. {1}",
    nir.Multiply: "{0} *. {1}",
    nir.Divide: "{0} /. {1}",
    nir.Maximum: "if {0} >=. {1} then {0} else {1}",
    nir.Minimum: "if {0} <=. {1} then {0} else {1}",
}
CURVES = {
    Curve.RELU: "if {0} >=. 0.0 then {0} else 0.0",
    Curve.SIGN: "if {0} >. 0.0 then 1.0 else if {0} <. 0.0 then -. 1.0 else 0.0",
    Curve.SQUARE: "{0} *. {0}",
    Curve.RECIPROCAL: "1.0 /. {0}",
}


def input_names(query: Query) -> list[str]:
    return [f"input{i}x" for i in range(query.box.size)]


def theory(query: Query) -> str:
    """Its one goal says that there is no witness."""
    writer, x, formula = _Writer(), input_names(query), wanted(query)
    writer.lines += [f"constant {name} : real" for name in x]
    for i in query.box.integral:
        writer.lines += [f"constant whole{i} : int", f"axiom Whole{i} : {x[i]} = from_int whole{i}"]
    nodes = list(dict.fromkeys(atom.node for atom in atoms(formula)))
    row = None if query.row is None else writer.constant(query.row)
    lower, upper, *terms = traversal.run(writer, [query.box.lower, query.box.upper, *nodes], x, row)
    writer.lines += [f"axiom Box{i} : {lower[i]} <=. {x[i]} <=. {upper[i]}" for i in range(len(x))]
    goal = writer.formula(formula, dict(zip(nodes, terms, strict=True)))
    uses = ["use real.RealInfix", *(["use real.FromInt"] if query.box.integral else [])]
    return (
        "\n  ".join(["theory Query", *uses, *writer.lines, f"goal Safe : not {goal}"]) + "\nend\n"
    )


def _literal(value: float | Fraction) -> str:
    top, bottom = value.as_integer_ratio()
    size = f"{abs(top)}.0" if bottom == 1 else f"({abs(top)}.0 /. {bottom}.0)"
    return size if top >= 0 else f"(-. {size})"


def _total(terms: Sequence[str], operator: str, empty: str) -> str:
    """Balanced, since Why3 recurses on the depth of a term."""
    if len(terms) < 2:
        return terms[0] if terms else empty
    left, right = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return f"({_total(left, operator, empty)} {operator} {_total(right, operator, empty)})"


class _Writer(traversal.Arithmetic[_Terms]):
    """Every computed value gets a name, so that the text grows as the graph does."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def formula(self, root: Formula, terms: dict[nir.Node, _Terms]) -> str:
        done: dict[Formula, str] = {}
        for f in subformulas([root]):
            if isinstance(f, Atom):
                order = (">" if f.sign > 0 else "<") + ("." if f.strict else "=.")
                done[f] = f"({terms[f.node][f.index]} {order} 0.0)"
                continue
            parts = [done[part] for part in f.parts]
            if f.is_and or f.is_or:
                body = _total(parts, *(("/\\", "true") if f.is_and else ("\\/", "false")))
            else:
                pairs = zip(parts, f.weights, strict=True)
                counted = [f"(if {part} then {weight}.0 else 0.0)" for part, weight in pairs]
                body = f"{_total(counted, '+.', '0.0')} >=. {f.threshold}.0"
            done[f] = f"gate{len(self.lines)}"
            self.lines.append(f"predicate {done[f]} = {body}")
        return done[root]

    def constant(self, values: Exact) -> _Terms:
        return [_literal(value) for value in values.tolist()]

    def linear(self, operator: nir.Linear, argument: _Terms) -> _Terms:
        rows = sparse.lil_array(operator.matrix)
        products = (
            [f"{_literal(w)} *. {argument[j]}" for j, w in zip(columns, weights, strict=True)]
            for columns, weights in zip(rows.rows, rows.data, strict=True)
        )
        return [self._named(_total(terms, "+.", "0.0")) for terms in products]

    def take(self, indices: Integers, argument: _Terms) -> _Terms:
        return [argument[i] for i in indices]

    def concat(self, parts: Sequence[_Terms]) -> _Terms:
        return [term for part in parts for term in part]

    def binary(self, operator: nir.Operator, left: _Terms, right: _Terms) -> _Terms:
        form = _BINARY[type(operator)]
        return [self._named(form.format(a, b)) for a, b in zip(left, right, strict=True)]

    def curve(self, curve: Curve, argument: _Terms) -> _Terms:
        return [self._named(CURVES[curve].format(term)) for term in argument]

    def _named(self, term: str) -> str:
        name = f"value{len(self.lines)}x"
        self.lines.append(f"constant {name} : real  axiom Is_{name} : {name} = ({term})")
        return name
