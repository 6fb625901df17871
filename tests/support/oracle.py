"""The true answer to a small piecewise-linear query, from a big-M MILP.

It shares no code with the provers, nor with the reference evaluation. A MILP solver has
tolerances, so each question is put twice, with every comparison made harder and then easier by
`MARGIN`. Where the two answers differ, the case is too close to a tie to call.
"""

import numpy as np
from scipy import optimize, sparse

from caisar.nir import graph
from caisar.nir.curves import Curve
from caisar.nir.formula import Atom

MARGIN = 1e-3
_COLUMNS = 1000


def is_violated(query, formula=None):
    """Whether a point meets the assumption and `formula` (or the violation). None near a tie."""
    formula = query.violation if formula is None else formula
    if _most(query, [formula], MARGIN) == 1:
        return True
    return None if _most(query, [formula], -MARGIN) == 1 else False


def count_range(query):
    """Two numbers, equal but near a tie, around the fewest rows that do not fail at one point."""
    easier, harder = (_most(query, query.failures, margin) for margin in (-MARGIN, MARGIN))
    return len(query.failures) - easier, len(query.failures) - harder


def _most(query, formulas, margin):
    """How many of the formulas can hold at once."""
    program = _Program(query, margin)
    program.require(program.indicator(query.assumption) - program.one)
    return program.maximum(sum((program.indicator(f) for f in formulas), 0 * program.one))


class _Program:
    """An affine form is a row of coefficients. Column 0 is a variable fixed at 1."""

    def __init__(self, query, margin):
        self.margin, self.row = margin, query.row
        self.lower, self.upper, self.whole, self.rows, self.done = [], [], [], [], {}
        self.one = self.variable(1, 1)
        ends = zip(
            self.forms(query.box.lower)[:, 0], self.forms(query.box.upper)[:, 0], strict=True
        )
        self.x = np.array([self.variable(*e, i in query.box.integral) for i, e in enumerate(ends)])

    def variable(self, lower, upper, whole=False):
        self.lower.append(np.ceil(lower) if whole else lower)
        self.upper.append(np.floor(upper) if whole else upper)
        self.whole.append(whole)
        form = np.zeros(_COLUMNS)
        form[len(self.whole) - 1] = 1
        return form

    def span(self, form):
        ends = form[: len(self.whole)] * [self.lower, self.upper]
        return ends.min(axis=0).sum(), ends.max(axis=0).sum()

    def require(self, form):
        """`form >= 0`."""
        self.rows.append(form)

    def switch(self, *forms):
        """A binary that can be 1 only where all the forms are at least 0."""
        on = self.variable(0, 1, whole=True)
        for form in forms:
            self.require(form - min(self.span(form)[0], 0) * (self.one - on))
        return on

    def indicator(self, formula):
        if formula not in self.done:
            if isinstance(formula, Atom):
                form = formula.sign * self.forms(formula.node)[formula.index]
                threshold = self.margin
            else:
                pairs = zip(formula.parts, formula.weights, strict=True)
                form = sum(weight * self.indicator(part) for part, weight in pairs)
                threshold = formula.threshold
            self.done[formula] = self.switch(form - threshold * self.one)
        return self.done[formula]

    def relu(self, z):
        low, high = self.span(z)
        if high <= 0 or low >= 0:
            return z * (low >= 0)
        h, on = self.variable(0, high), self.variable(0, 1, whole=True)
        for form in (h - z, high * on - h, z - low * (self.one - on) - h):
            self.require(form)
        return h

    def sign(self, z):
        gap = self.margin * self.one
        above, below, zero = (
            self.switch(z - gap),
            self.switch(-z - gap),
            self.switch(z - gap, -z - gap),
        )
        self.require(above + below + zero - self.one)
        self.require(self.one - above - below - zero)
        return above - below

    def forms(self, root):
        (root,) = graph.inline([root])
        for node in graph.walk([root]):
            if node not in self.done:
                self.done[node] = self.encode(
                    node.operator, *(self.done[a] for a in node.arguments)
                )
        return self.done[root]

    def encode(self, operator, *arguments):
        match operator, arguments:
            case graph.Input(), ():
                return self.x
            case graph.Parameter(), ():
                return np.outer(self.row, self.one)
            case graph.Constant(), ():
                return np.outer(operator.values.astype(float), self.one)
            case graph.Linear(), (a,):
                return operator.matrix @ a
            case graph.Take(), (a,):
                return a[operator.indices]
            case graph.Concat(), _:
                return np.vstack(arguments)
            case graph.Add(), (a, b):
                return a + b
            case graph.Subtract(), (a, b):
                return a - b
            case graph.Multiply(), (a, b) if not (a[:, 1:].any() and b[:, 1:].any()):
                return b * a[:, :1] if b[:, 1:].any() else a * b[:, :1]
            case graph.Divide(), (a, b) if not b[:, 1:].any():
                return a / b[:, :1]
            case graph.Maximum(), (a, b):
                return b + [self.relu(z) for z in a - b]
            case graph.Minimum(), (a, b):
                return a - [self.relu(z) for z in a - b]
            case graph.Map(curve=Curve.RELU), (a,):
                return np.array([self.relu(z) for z in a])
            case graph.Map(curve=Curve.SIGN), (a,):
                return np.array([self.sign(z) for z in a])
        raise ValueError(f"{operator} is not piecewise linear")

    def maximum(self, form):
        """Of a form that counts; 0 if there is no point at all."""
        used = len(self.whole)
        solution = optimize.milp(
            -form[:used],
            constraints=optimize.LinearConstraint(
                sparse.csr_array(np.array(self.rows)[:, :used]), 0
            ),
            integrality=np.array(self.whole, dtype=int),
            bounds=optimize.Bounds(self.lower, self.upper),
            options={"presolve": False},
        )
        assert solution.status in (0, 2), solution.message
        return round(-solution.fun) if solution.status == 0 else 0
