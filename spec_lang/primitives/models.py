"""Reading and running models."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from caisar.models.nnet import NormalisedNetwork
from caisar.nir.graph import Graph
from caisar.spec_lang.affine import Affine
from caisar.spec_lang.diagnostics import counted, listing, suggestion
from caisar.spec_lang.interrupts import Stuck
from caisar.spec_lang.primitives.calling import Operation, on_known, with_machine

if TYPE_CHECKING:
    from caisar.spec_lang.evaluator import Evaluator


def _read(machine: Evaluator, file: str) -> Graph:
    return machine.resources.model(file, machine.site)


def _run(machine: Evaluator, model: Graph, vector: Affine) -> Affine:
    if vector.size != model.input_size:
        problem = (
            f"{model.name} takes {counted(model.input_size, 'input')}, but is given {vector.size:,}"
        )
        if names := [table.data.name for table in machine.tables if table.width == vector.size]:
            fix = f"give each row of {names[-1]} a label, one value for each input, and no index"
            raise Stuck(problem, fix)
        raise Stuck(problem, "give the vector that length, as in `has_length x (input_size m)`")
    machine.executed.append(model)
    return Affine.of(model(vector.node))


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def _with_classes(model: Graph, text: str) -> Graph:
    names = _names(text)
    if not len(names) == len(set(names)) == model.output.size:
        outputs = counted(model.output.size, "output")
        problem = f"{model.name} has {outputs}, and needs as many different class names"
        raise Stuck(problem, 'give one for each output, in order, as in "bad, good"')
    return replace(model, class_names=names)


def _class_index(model: Graph, name: str) -> int:
    if name not in model.class_names:
        fix = 'name its classes first: `with_classes m "a, b"`'
        if model.class_names:
            fix = suggestion(name, model.class_names, f"it has {listing(model.class_names)}")
        raise Stuck(f"{model.name} has no class `{name}`", fix)
    return model.class_names.index(name)


def _in_raw_units(model: Graph) -> Graph:
    if not isinstance(model, NormalisedNetwork):
        fix = "use the model as it is, or give it `standardise mean std x`"
        raise Stuck(f"{model.name} has no header that gives it other units", fix)
    return model.in_raw_units()


def _in_normalised_units(model: Graph) -> Graph:
    return model.in_normalised_units() if isinstance(model, NormalisedNetwork) else model


TABLE: dict[str, Operation] = {
    "read_model": with_machine(_read),
    "read_models": with_machine(lambda m, files: tuple(_read(m, file) for file in _names(files))),
    "run": with_machine(_run),
    "input_size": on_known(lambda model: model.input_size),
    "output_size": on_known(lambda model: model.output.size),
    "with_classes": on_known(_with_classes),
    "class_index": on_known(_class_index),
    "in_raw_units": on_known(_in_raw_units),
    "in_normalised_units": on_known(_in_normalised_units),
}
