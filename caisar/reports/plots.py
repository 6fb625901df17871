"""The charts. They use matplotlib's objects alone, and leave the user's pyplot state as it is."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

CERTIFIED, ATTACKED, OPEN = "#1a7f37", "#cf222e", "#d0d7de"
Curve = Sequence[tuple[float, float, float]]
"""Points along the horizontal axis, each with the certified and the attacked value."""


def bracket_over_time(history: Curve) -> Figure:
    figure, axes = _chart("seconds", "rows")
    seconds, lower, upper = history[-1]
    beyond = seconds + 0.05 * (seconds - history[0][0])  # So that the last step has some width.
    _band(axes, [*history, (beyond, lower, upper)], "", step=True)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure


def accuracy_against_eps(curves: Mapping[str, Curve], step: bool = False) -> Figure:
    figure, axes = _chart("eps", "accuracy (%)")
    styles = ("-", "--", ":", "-.")
    for index, (name, curve) in enumerate(curves.items()):
        _band(axes, sorted(curve), name, step, styles[index % len(styles)])
    axes.set_ylim(-2, 102)
    axes.legend()
    return figure


def _chart(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _band(axes: Axes, curve: Curve, name: str, step: bool, style: str = "-") -> None:
    x, lower, upper = zip(*curve, strict=True)
    axes.fill_between(x, lower, upper, step="post" if step else None, color=OPEN, alpha=0.4, lw=0)
    for y, label, colour, marker in (
        (upper, "attacked", ATTACKED, "v"),
        (lower, "certified", CERTIFIED, "^"),
    ):
        axes.plot(
            x,
            y,
            color=colour,
            linestyle=style,
            drawstyle="steps-post" if step else "default",
            marker="" if step else marker,
            label=f"{label}, {name}" if name else label,
        )
