"""The shared-budget bound at work: to refute a system's outputs together, or to bound one."""

from dataclasses import dataclass, replace

import numpy as np

from caisar.backends.rabbit.bounding.budget import Proposal, is_open, lower_bound, refutes, terms
from caisar.backends.rabbit.bounding.definite import MOST_PARABOLAS
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.search.moments import (
    CURVATURE,
    NOISE_PRICE,
    RESIDUE,
    SLOPE,
    Moments,
    after_split,
    iterate,
    losses,
    new_moments,
)
from caisar.backends.rabbit.search.network import Network, network
from caisar.backends.rabbit.system import System
from caisar.nir.arrays import Floats

_ROOT_STEPS, _MORE_STEPS, _ROUNDS = 12, 6, 4
_CLEAR = 0.008
"""A margin under this is within the iteration's own error."""
_SHORTFALL = 0.2
"""The prices fall short of a definite matrix by about this, over the number of steps."""
_STEPS_TO_GUESS, _STEPS_TO_SETTLE = 6, 26
_LEAST_GAIN, _PRICE_FLOOR = 0.04, 0.02


@dataclass(frozen=True)
class Attempt:
    refuted: bool
    margin: float
    """About the best that this bound can give without branching, in half widths."""
    reach: float
    """About what the branching that was allowed could add."""


@dataclass(eq=False)
class _Node:
    system: System
    net: Network
    moments: Moments
    steps: int = 0
    margin: float = 0.0

    def advance(self, steps: int) -> None:
        margin = iterate(self.net, self.moments, self.steps, steps)
        self.steps, self.margin = self.steps + steps, float(np.nan_to_num(margin, nan=-1.0))

    def child(self, neuron: int, is_on: bool) -> "_Node":
        """The half where the neuron is on, or off. The two halves cover the node."""
        system, net = self.system, self.net
        system = system._replace(lower=system.lower.copy(), upper=system.upper.copy())
        net = net._replace(lower=net.lower.copy(), upper=net.upper.copy())
        for half in (system, net):
            (half.lower if is_on else half.upper)[neuron] = 0.0
        node = _Node(system, net, after_split(self.moments, neuron, is_on), _ROOT_STEPS)
        node.advance(_MORE_STEPS)
        return node

    def reach(self, leaves: int) -> float:
        largest = np.sort(losses(self.moments))[::-1][: int(1.5 * np.log2(leaves))]
        return 0.6 * float(largest.sum())


def _root(system: System, rng: np.random.Generator) -> _Node:
    net = network(system, 0.0)
    return _Node(system, net, new_moments(net, rng))


def attempt(system: System, rng: np.random.Generator, clock: Clock, leaves: int = 1) -> Attempt:
    """Split into at most so many leaves. The costly checks wait until every leaf looks closed."""
    root = _root(system, rng)
    root.advance(_ROOT_STEPS)
    margin, reach = root.margin, root.reach(leaves)
    nodes, closed = [root], 0
    while nodes and not clock.expired():
        node = min(nodes, key=lambda node: node.margin)
        nodes.remove(node)
        spare = leaves - closed - len(nodes)
        if node.margin + node.reach(spare) < -_CLEAR * (node is root):
            break
        if (node.margin > _CLEAR or spare == 1) and _is_closed(node, clock):
            closed += 1
        elif spare > 1 and (costs := losses(node.moments) * is_open(node.system)).max() > 0:
            nodes += [node.child(int(costs.argmax()), is_on) for is_on in (False, True)]
        else:
            break
        if not nodes:
            return Attempt(True, max(margin, root.margin), reach)
    return Attempt(False, min(margin, root.margin), reach)


def least(system: System, rng: np.random.Generator) -> float:
    """A checked lower bound on the only output, or -inf if it would hardly beat the one it has."""
    node = _root(system, rng)
    node.advance(_STEPS_TO_GUESS)
    if not node.margin - system.lower[-1] * node.net.unit[-1] > _LEAST_GAIN:
        return -np.inf
    node.advance(_STEPS_TO_SETTLE)
    proposal = _proposal(node.moments)
    price = proposal.price + _PRICE_FLOOR * _floors(system, proposal.price)
    return lower_bound(system, replace(proposal, price=price))


def _is_closed(node: _Node, clock: Clock) -> bool:
    for round_ in range(_ROUNDS):
        node.advance(_MORE_STEPS * (1 + round_))
        if clock.expired() or not node.margin > 0:
            break
        proposal = _with_room(node.system, _proposal(node.moments), _SHORTFALL / node.steps)
        if proposal is not None and refutes(node.system, proposal):
            return True
    return False


def _proposal(moments: Moments) -> Proposal:
    neurons = moments.neurons
    return Proposal(
        moments.a[:, 0].astype(np.float64),
        neurons[:, SLOPE],
        neurons[:, CURVATURE],
        np.concatenate([moments.prices, neurons[:, NOISE_PRICE]]),
        np.concatenate([moments.earlier[:, 0], neurons[:, RESIDUE]]),
    )


def _with_room(system: System, proposal: Proposal, least_room: float) -> Proposal | None:
    """Spend the bound's spare margin on an easier check: fewer parabolas, and higher prices.

    At the optimum the matrix is singular, so some of the latter is always needed.
    """
    inputs, base = system.inputs, terms(system, proposal)
    spare = base.sum()
    if not spare > 0:
        return None
    flat = terms(system, replace(proposal, curvature=np.zeros(system.rows)))
    loss = np.where(proposal.curvature > 0, np.maximum(base - flat, 0.0)[inputs:], 0.0)
    order = np.argsort(loss)
    dropped = max(np.searchsorted(np.cumsum(loss[order]), 0.3 * spare), len(loss) - MOST_PARABOLAS)
    curvature = proposal.curvature.copy()
    curvature[order[:dropped]] = 0.0
    extra = proposal.price + _floors(system, proposal.price)
    # The bound is concave in the prices, so it falls no faster than along this chord.
    cost = spare - terms(system, replace(proposal, price=proposal.price + extra)).sum()
    room = min(1.0, 0.7 * (spare - loss[order[:dropped]].sum()) / max(cost, 1e-30))
    if not room > least_room:
        return None
    return replace(proposal, curvature=curvature, price=proposal.price + room * extra)


def _floors(system: System, price: Floats) -> Floats:
    """A share of the mean price for each variable: the least prices are the least settled."""
    inputs, widths = system.inputs, np.maximum(system.upper - system.lower, 1e-30) ** 2
    on_rows = 0.01 * (price[inputs:] * widths).mean() / widths
    return np.concatenate([np.full(inputs, 0.1 * price[:inputs].mean()), on_rows])
