"""Results as HTML. Pictures are inlined, and the template escapes all that comes from users."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import jinja2
import numpy as np

from caisar.nir.arrays import Floats
from caisar.nir.result import Verdict
from caisar.reports.text import details
from caisar.results import Example, GoalResult, Report, RowResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS = 1000
SMALLEST_IMAGE = 4


def page(report: Report) -> str:
    return _template("page.html").render(report=report, overview=report.overview())


def goal_section(goal: GoalResult) -> str:
    return _template("goal.html").render(goal=goal, pictured=True, judged=True)


def report_section(report: Report) -> str:
    if (overview := report.overview()) is None:
        return "".join(map(goal_section, report.goals))
    goals = map(goal_section, report.goals if overview.gated else ())
    return _template("overview.html").render(overview=overview) + "".join(goals)


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("caisar.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "details": details,
        "chart_address": _chart_address,
        "history_chart": _history_chart,
        "pictures": _pictures,
        "listed_rows": _listed_rows,
    }
    return environment.get_template(name)


def _listed_rows(goal: GoalResult) -> list[RowResult]:
    """In a long dataset, the rows that were not proved come first."""
    rows = sorted(goal.rows, key=lambda row: row.verdict is Verdict.VALID)
    return sorted(rows[:MAX_ROWS], key=lambda row: row.row)


def _history_chart(goal: GoalResult) -> str | None:
    if len(goal.history) < 3:  # One step from nothing to the answer is no story.
        return None
    from caisar.reports.plots import bracket_over_time

    return _chart_address(bracket_over_time(goal.history))


def _chart_address(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return _address("image/svg+xml", content)


def _pictures(goal: GoalResult) -> Iterator[tuple[Example, list[str], float]]:
    """The original, the perturbation and the result, and the largest change."""
    for example in goal.examples:
        before = None if example.before is None else _as_image(example.before)
        after = _as_image(example.after)
        if before is None or after is None:
            continue
        low, high = min(before.min(), after.min()), max(before.max(), after.max())
        change = after - before
        largest = float(np.abs(change).max())
        shades = [(x - low) / (high - low or 1) for x in (before, after)]
        shades.insert(1, 0.5 + change / (2 * largest or 1))
        yield example, [_png_address(shade) for shade in shades], largest


def _as_image(tensor: Floats) -> Floats | None:
    """Rows by columns, or rows by columns by three colours."""
    image = np.squeeze(np.asarray(tensor, dtype=np.float64))
    if image.ndim == 3 and image.shape[0] == 3:
        image = np.moveaxis(image, 0, -1)
    is_image = image.ndim == 2 or (image.ndim == 3 and image.shape[2] == 3)
    return image if is_image and min(image.shape[:2]) >= SMALLEST_IMAGE else None


def _png_address(shades: Floats) -> str:
    from matplotlib.image import imsave

    content = io.BytesIO()
    imsave(
        content, np.ascontiguousarray(shades.clip(0, 1)), vmin=0, vmax=1, cmap="gray", format="png"
    )
    return _address("image/png", content)


def _address(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
