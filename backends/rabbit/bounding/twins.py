"""Two executions of like models, bounded jointly through the differences of paired neurons.

For each row of the second execution and its twin in the first, a new row holds `z' - z`, written
over earlier differences. Where the rows bend, one more holds `h' - h`, which is `z' - z` times a
slope that the curve takes between the two. Later rows read `h + (h' - h)` in place of `h'`, so
that what the executions share cancels before anything is relaxed.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from caisar.backends.rabbit.bounding.bounds import Sheet, layers
from caisar.backends.rabbit.bounding.checker import UNDERFLOW, rounding
from caisar.backends.rabbit.bounding.relax import PIVOT, RELU, SIGN, code, is_defined, slope, span
from caisar.backends.rabbit.jit import kernel
from caisar.backends.rabbit.system import LARGEST, LINEAR, System
from caisar.nir.arrays import Floats, Integers, Mask
from caisar.nir.curves import RELATIVE_ERROR

FIRST, SECOND, GAP = range(3)
"""For a row of `h' - h`: the rows of `z`, of `z'` and of `z' - z`. Other rows have -1."""


def paired(system: System, executions: Sequence[Integers]) -> tuple[Integers, Integers]:
    """Rows of first executions, and their twins: the same rows of the next one of that shape."""
    waiting: dict[bytes, Integers] = {}
    firsts, seconds = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for rows in executions:
        shape = system.curve[rows].tobytes()
        if shape in waiting:
            firsts.append(waiting[shape])
            seconds.append(rows)
        waiting.setdefault(shape, rows)
    return np.concatenate(firsts), np.concatenate(seconds)


def joint(system: System, first: Integers, second: Integers) -> tuple[System, Integers]:
    """The system with rows for the differences, and its table of twins. `system` has its bounds."""
    inputs, size, bent = system.inputs, system.rows, system.curve[second] != LINEAR
    gaps = size + np.arange(len(second))
    differences = gaps.copy()
    differences[bent] = size + len(second) + np.arange(bent.sum())
    total = size + len(second) + int(bent.sum())
    twins = np.full((total, 3), -1)
    twins[differences[bent]] = np.column_stack([first, second, gaps])[bent]

    shape = (size, inputs + total)
    old = sparse.csr_array((system.weights, system.columns, system.starts), shape, copy=True)
    reread = old @ _substitution(
        inputs + total, *(inputs + r for r in (first, second, differences))
    )
    is_second = np.isin(np.arange(size), second)
    # A row of `h' - h` has three entries, whose weights `choose_form` sets.
    links = inputs + twins[differences[bent]].ravel()
    linked = sparse.csr_array(
        (np.ones(len(links)), links, np.arange(0, len(links) + 1, 3)),
        (bent.sum(), inputs + total),
    )
    blocks = sparse.vstack([old, reread, reread[second] - reread[first], linked], format="csr")
    source = np.concatenate([np.arange(size) + size * ~is_second, np.arange(size, total) + size])

    error = _errors(system, first, second)
    radius = (system.radius + error) * (1 + rounding(system))
    nothing = np.zeros(bent.sum())
    offset = np.concatenate([system.offset, system.offset[second] - system.offset[first], nothing])
    radius = np.concatenate([radius, radius[first] + radius[second], nothing])

    order = _order(system, second, bent)
    renamed = np.concatenate([np.arange(inputs), inputs + np.argsort(order)])
    matrix, endless = blocks[source[order]], np.full(total - size, np.inf)
    curve = np.concatenate([system.curve, np.full(total - size, LINEAR, np.int8)])
    lower, upper = np.append(system.lower, -endless), np.append(system.upper, endless)
    return System(
        inputs, system.outputs, 0.0, matrix.indptr.astype(np.int64),
        renamed[matrix.indices].astype(np.int32), matrix.data, offset[order], radius[order],
        curve[order], lower[order], upper[order], np.full(total, np.inf),
    ), np.where(twins < 0, -1, renamed[inputs + twins] - inputs)[order]  # fmt: skip


def _substitution(size: int, first: Integers, second: Integers, gap: Integers) -> sparse.csr_array:
    """The matrix that turns a column of `second` into the sum of those of `first` and `gap`."""
    others = np.setdiff1d(np.arange(size), second)
    places = np.concatenate([others, second, second]), np.concatenate([others, first, gap])
    return sparse.csr_array((np.ones(len(places[0])), places), (size, size))


def _errors(system: System, first: Integers, second: Integers) -> Floats:
    """For each row: its slack, and the rounding of its weights and offset in sums with others'.

    A sum of weights is off by a few units of the weights' sizes, and then multiplies `h`, or
    `h' - h`, where the row had `h'`. Neither is larger than `|h| + |h'|`.
    """
    ends = map(span, system.curve.tolist(), system.lower, system.upper)
    reach = np.concatenate([np.ones(system.inputs), np.abs(list(ends)).max(axis=1)])
    reach[system.inputs + second] += 2 * reach[system.inputs + first]
    sizes = sparse.csr_array(
        (abs(system.weights), system.columns, system.starts), (system.rows, len(reach))
    )
    error: Floats = 2 * rounding(system) * (system.mass + sizes @ reach) + UNDERFLOW
    return error


def _order(system: System, second: Integers, bent: Mask) -> Integers:
    """Each layer's own rows, then their rows of `z' - z`, then those of `h' - h`."""
    layer = np.searchsorted(layers(system), np.arange(system.rows), side="right")
    layer[system.neurons :] = system.rows + 1
    keys = np.concatenate([3 * layer, 3 * layer[second] + 1, 3 * layer[second[bent]] + 2])
    return np.argsort(keys, kind="stable")


@kernel
def choose_form(system: System, sheet: Sheet, twins: Integers, i: int) -> None:
    """Let row `i` be `h' - h` itself, or `z' - z` between two lines: whichever loses less."""
    first, second, gap = twins[FIRST], twins[SECOND], twins[GAP]
    curve, ranges, lines = code(system.curve[first]), sheet.ranges, sheet.lines
    low, high = system.lower[gap], system.upper[gap]
    hull = (
        min(system.lower[first], system.lower[second]),
        max(system.upper[first], system.upper[second]),
    )
    by_gap = curve != SIGN and is_defined(curve, hull[0], hull[1])
    if by_gap:
        for side, row in ((0, first), (1, second)):
            # relu(z') - relu(z) lies above the tangent at `z`, and below the one at `z'`.
            ends = (system.lower[row], system.upper[row]) if curve == RELU else hull
            flat, steep = _slopes(curve, ends[0], ends[1])
            lines[i, 2 * side], lines[i, 2 * side + 1], ranges[system.inputs + i, side] = _chord(
                2.0 * side - 1.0, flat, steep, low, high
            )
        alone = looseness(system, sheet, first) + looseness(system, sheet, second)
        system.lower[i], system.upper[i] = low, high
        reach = max(-ranges[system.inputs + i, 0], ranges[system.inputs + i, 1])
        rounded = 1e-12 * max(-low, high)
        by_gap = looseness(system, sheet, i) <= alone + rounded and reach < LARGEST
    at = system.starts[i]
    for k in range(at, at + 3):
        row = system.columns[k] - system.inputs
        system.weights[k] = row == gap if by_gap else (row == second) - (row == first)
    if by_gap:
        system.mass[i] = 2 * max(-low, high)
    else:
        a, b = ranges[system.inputs + first], ranges[system.inputs + second]
        system.mass[i] = 2 * (max(-a[0], a[1]) + max(-b[0], b[1]))
        error = rounding(system) * system.mass[i]
        system.lower[i], system.upper[i] = b[0] - a[1] - error, b[1] - a[0] + error
        ranges[system.inputs + i, 0], ranges[system.inputs + i, 1] = (
            system.lower[i],
            system.upper[i],
        )
        lines[i, 0], lines[i, 1], lines[i, 2], lines[i, 3] = 1.0, 0.0, 1.0, 0.0


@kernel
def looseness(system: System, sheet: Sheet, i: int) -> float:
    """How far apart a row's two lines are, in the middle of its range."""
    lines, middle = sheet.lines, 0.5 * (system.lower[i] + system.upper[i])
    apart: float = (lines[i, 2] - lines[i, 0]) * middle + lines[i, 3] - lines[i, 1]
    return apart


@kernel
def _slopes(curve: int, lower: float, upper: float) -> tuple[float, float]:
    """The range of the curve's slope, which is monotone on each side of its pivot."""
    if curve == RELU:
        return (1.0 if lower >= 0 else 0.0), (1.0 if upper > 0 or lower >= 0 else 0.0)
    inner = min(max(PIVOT[curve], lower), upper)
    seen = slope(curve, lower), slope(curve, inner), slope(curve, upper)
    error = 2 * RELATIVE_ERROR * max(-min(seen), max(seen)) + UNDERFLOW
    return min(seen) - error, max(seen) + error


@kernel
def _chord(
    side: float, flat: float, steep: float, low: float, high: float
) -> tuple[float, float, float]:
    """A line over (`side` 1) or under (-1) `s d`, for `s` and `d` in the two ranges; its extreme.

    The largest `side s d` is convex in `d`, so a line that clears both ends clears it all.
    """
    start = max(side * flat * low, side * steep * low)
    end = max(side * flat * high, side * steep * high)
    rise = side * flat if flat == steep or not high > low else (end - start) / (high - low)
    error = RELATIVE_ERROR * (abs(flat) + abs(steep) + abs(rise)) * max(-low, high) + UNDERFLOW
    shift = max(start - rise * low, end - rise * high) + error
    return side * rise, side * shift, side * (max(start, end) + error)
