"""What surrounds a part of a goal: the quantifiers, the hypotheses and the dataset's rows."""

from dataclasses import dataclass, field

from caisar.nir.arrays import Floats
from caisar.nir.graph import Node
from caisar.nir.query import Box
from caisar.spec_lang.diagnostics import Span
from caisar.spec_lang.props import Prop, Variable
from caisar.spec_lang.row_regions import RowRegions
from caisar.spec_lang.tables import Table


@dataclass(frozen=True)
class RowGroup:
    """The rows that have one label, and so share their formulas."""

    table: Table
    placeholder: Node
    rows: list[int]

    def features(self, places: slice) -> Floats:
        return self.table.features[self.rows[places]]


@dataclass(frozen=True)
class Context:
    """For all `variables` that meet the `hypotheses`, one of the `escapes` must hold."""

    goal: Span
    warnings: list[str]
    row_regions: RowRegions
    boxes: dict[Box, Box] = field(default_factory=dict)
    """Equal boxes are one object, across labels too."""
    variables: tuple[Variable, ...] = ()
    hypotheses: tuple[Prop, ...] = ()
    escapes: tuple[Prop, ...] = ()
    group: RowGroup | None = None
    may_be_empty: bool = False
    """Set where the hypotheses hold all of the conclusion, so that emptiness is a proof."""

    @property
    def size(self) -> int:
        """How many queries each implication stands for."""
        return len(self.group.rows) if self.group else 1

    def batches(self) -> list[tuple[range, Floats | None]]:
        """Positions among those queries, with their rows, a few at a time."""
        if self.group is None:
            return [(range(1), None)]
        step = max(1, 2**18 // self.group.table.width)
        spans = [range(self.size)[start : start + step] for start in range(0, self.size, step)]
        return [(span, self.group.features(slice(span.start, span.stop))) for span in spans]
