"""An attempt to refute all of a system's outputs together by the shared-budget bound."""

from dataclasses import dataclass, replace

import numpy as np

from caisar.backends.rabbit.budget import MOST_PARABOLAS, Proposal, refutes, terms
from caisar.backends.rabbit.clock import Clock
from caisar.backends.rabbit.moments import (
    CURVATURE,
    NOISE_PRICE,
    RESIDUE,
    SLOPE,
    Moments,
    iterate,
    new_moments,
)
from caisar.backends.rabbit.network import network
from caisar.backends.rabbit.system import System
from caisar.nir.arrays import Floats

_FIRST_STEPS, _MORE_STEPS, _ROUNDS = 12, 6, 8


@dataclass(frozen=True)
class Attempt:
    refuted: bool
    margin: float
    """About the best that this bound can give, in half widths."""
    weights: Floats


def attempt(system: System, rng: np.random.Generator, clock: Clock) -> Attempt:
    net = network(system, 0.0)
    moments = new_moments(net, rng)
    iterate(net, moments, 0, _FIRST_STEPS // 2)
    margin, done, checks = iterate(net, moments, 6, _FIRST_STEPS // 2), _FIRST_STEPS, 0
    for round_ in range(_ROUNDS):
        # The margin settles from above but for the weights' own gains, which soon fade.
        if clock.expired() or not margin > -0.02 / (1 + round_) ** 2:
            break
        if round_ and (proposal := _with_room(system, _proposal(system, moments))):
            if refutes(system, proposal):
                return Attempt(True, margin, moments.weights[:, 0])
            checks += 1
        steps = _MORE_STEPS * (1 + checks)
        margin, done = iterate(net, moments, done, steps), done + steps
        if checks > 2:
            break
    return Attempt(False, min(float(np.nan_to_num(margin, nan=-1.0)), 0.0), moments.weights[:, 0])


def _proposal(system: System, moments: Moments) -> Proposal:
    neurons = moments.neurons
    return Proposal(
        moments.a[:, 0],
        neurons[:, SLOPE],
        neurons[:, CURVATURE],
        np.concatenate([moments.prices, neurons[:, NOISE_PRICE]]),
        np.concatenate([moments.earlier[:, 0], neurons[:, RESIDUE]]),
    )


def _with_room(system: System, proposal: Proposal) -> Proposal | None:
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
    dropped = max(np.searchsorted(np.cumsum(loss[order]), 0.4 * spare), len(loss) - MOST_PARABOLAS)
    curvature = proposal.curvature.copy()
    curvature[order[:dropped]] = 0.0
    extra = proposal.price.copy()
    extra[:inputs] += 0.1 * extra[:inputs].mean()
    widths = np.maximum(system.upper - system.lower, 1e-30) ** 2
    extra[inputs:] += 0.01 * (extra[inputs:] * widths).mean() / widths
    # The bound is concave in the prices, so it falls no faster than along this chord.
    cost = spare - terms(system, replace(proposal, price=proposal.price + extra)).sum()
    room = min(1.0, 0.9 * (spare - loss[order[:dropped]].sum()) / max(cost, 1e-30))
    if not room > 0.01:
        return None
    return replace(proposal, curvature=curvature, price=proposal.price + room * extra)
