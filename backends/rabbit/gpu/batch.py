"""The loop of `rabbit.branching` with its stack on the device.

No shape depends on the data and nothing is read back, so a batch can be replayed as a CUDA graph.
Lanes beyond the top of the stack are computed and ignored.
"""

import numpy as np
import torch
from torch import Tensor

from caisar.backends.rabbit.gpu.ascent import Ascent
from caisar.backends.rabbit.gpu.blocks import Layout
from caisar.backends.rabbit.gpu.checker import Checker
from caisar.backends.rabbit.search.ascent import LOWER, PARAMETER, UPPER, Pace
from caisar.backends.rabbit.splitting.branching import Stack
from caisar.backends.rabbit.splitting.tree import Tree


class Batches:
    """For one tree. A batch adds at most `lanes` subproblems, and the caller keeps room for it."""

    def __init__(self, tree: Tree, pace: Pace, device: torch.device, lanes: int, room: int) -> None:
        self.net, self.pace, self.lanes = tree.net, pace, lanes
        self._layout = layout = Layout(tree.system, device)
        self._ascent, self._checker = Ascent(tree.net, layout, pace), Checker(tree.system, layout)
        self._lane, self._bin = torch.arange(lanes, device=device), room
        """What is not to be kept is written to the bin, one place beyond the stack's room."""
        self._stack = [
            layout.put(field[:0]).new_zeros(room + 1, *field.shape[1:]) for field in tree.stack
        ]
        self._tally = [torch.zeros(f.shape, dtype=torch.float64, device=device) for f in tree.tally]
        self._counts = torch.zeros(2, dtype=torch.int64, device=device)

    @property
    def counts(self) -> list[int]:
        """The size of the stack, and how many at its top are stuck. It waits for the device."""
        return self._counts.tolist()

    def take(self, tree: Tree, count: int) -> None:
        """Start from a copy of the tree's top subproblems."""
        top = [self._layout.put(field[tree.size - count : tree.size]) for field in tree.stack]
        top[0] = top[0][:, :, self._layout.put(self._layout.order)]
        for field, values in zip(self._stack, top, strict=True):
            field[:count] = values
        for total in self._tally:
            total.zero_()
        self._counts.copy_(torch.tensor([count, 0]))

    def give_back(self, tree: Tree, count: int) -> None:
        """Put what is left of the `count` subproblems that were taken in their place."""
        size, _ = self.counts
        left = [field[:size] for field in self._stack]
        left[0] = left[0][:, :, self._layout.put(self._layout.place)]
        stack = Stack(*(field.cpu().numpy() for field in left))
        tally = [part.cpu().numpy() for part in self._tally]
        lent, roots = slice(tree.size - count, tree.size), len(tally[0])
        before = np.bincount(tree.stack.root[lent], tree.stack.share[lent], roots)
        after = np.bincount(stack.root, stack.share, roots)
        if not np.allclose(after + tally[0], before, rtol=1e-9, atol=1e-300):
            raise RuntimeError("the subproblems that came back from the device do not add up")
        tree.size -= count
        tree.push(stack)
        for total, part in zip(tree.tally, tally, strict=True):
            np.add(total, part.astype(total.dtype), out=total)

    def step(self) -> None:
        """Bound the top subproblems, and replace them by the children of the open ones."""
        base = (self._counts[0] - self.lanes).clamp(min=0)
        places = base + self._lane
        live = places < self._counts[0]
        states, roots, shares = (field[places] for field in self._stack[:3])
        state = states.permute(1, 2, 0).contiguous()
        estimate, best, split = self._ascent.ascend(state)
        bound = self._checker.certify(best, state[LOWER], state[UPPER])
        closed = live & (bound > 0)
        used = closed[:, None] & (best[self._layout.neurons :].T != 0)
        for total, part in zip(self._tally, (closed * shares, live, used), strict=True):
            total.index_add_(0, roots, part.to(total.dtype))
        children = (live & ~closed) * (1 + (split >= 0))
        # The worst go on top, and above them the stuck, which have nothing left to split.
        order = torch.where(split < 0, torch.inf, -estimate.nan_to_num()).argsort()
        ends = base + torch.empty_like(order).scatter_(0, order, children[order].cumsum(0))
        states[:, PARAMETER] = state[PARAMETER].T
        fields = states, roots, shares / children.clamp(min=1), estimate.clamp(max=0).double()
        for child in (1, 2):
            target = torch.where(children >= child, ends - child, self._bin)
            for field, values in zip(self._stack, fields, strict=True):
                field.index_copy_(0, target, values)
        for child, end in ((1, LOWER), (2, UPPER)):
            self._cut(torch.where(children == 2, ends - child, self._bin), split.clamp(min=0), end)
        self._counts.copy_(torch.stack([base + children.sum(), (children == 1).sum()]))

    def _cut(self, places: Tensor, rows: Tensor, end: int) -> None:
        """Move one end of each neuron's range to its kink, and start its beta at 0."""
        states = self._stack[0]
        for field in (end, PARAMETER):
            flat = places * states.stride(0) + field * states.stride(1) + rows
            states.view(-1).index_fill_(0, flat, 0.0)
