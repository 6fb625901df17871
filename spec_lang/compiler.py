"""Theories to goals that provers can work on: check, evaluate, then split into queries."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from caisar.models.dataset import Dataset
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph
from caisar.spec_lang import limits, props
from caisar.spec_lang.check import CheckedGoal, Program, checked_program
from caisar.spec_lang.claims import claim_of
from caisar.spec_lang.context import Context
from caisar.spec_lang.defines import read_defines
from caisar.spec_lang.diagnostics import error_at, listing, suggestion
from caisar.spec_lang.evaluator import Evaluator
from caisar.spec_lang.goal import Goal
from caisar.spec_lang.interrupts import Stuck
from caisar.spec_lang.resources import Resources
from caisar.spec_lang.units import unit_warnings


def compile_theory(
    source: Path | str,
    defines: Mapping[str, str | int | float],
    *,
    load_path: Sequence[Path | str] = (),
    goals: Sequence[str] = (),
    theories: Sequence[str] = (),
    resources: Mapping[str, Graph | Dataset] | None = None,
) -> list[Goal]:
    """The goals of a file, or of a theory's text, in the order written.

    `goals` are of the form `[theory]:g1,g2`; with `theories`, they select what is compiled.
    `resources` stand in for the files of those names.
    """
    program = checked_program(source, load_path)
    chosen = _selected(program, goals, theories)
    defined = read_defines(defines, program.settable)
    files = Resources(resources or {}, program.load_path, set(map(str, defines.values())))
    with limits.deep_recursion():
        return [
            _compile(goal, Evaluator(program.findings, defined, files, goal.statement.head.span))
            for goal in chosen
        ]


def _compile(goal: CheckedGoal, machine: Evaluator) -> Goal:
    span = goal.statement.head.span
    try:
        axioms = [machine.evaluate(axiom.body, {}) for axiom in goal.axioms]
        prop = props.implies(axioms, machine.evaluate(goal.statement.body, {}))
        machine.warnings += machine.idle_rows.warnings()
        claim = claim_of(prop, Context(span, machine.warnings, machine.row_regions))
    except Stuck as stuck:
        raise error_at(stuck.span or span, stuck.problem, stuck.fix) from None
    except OverflowError:
        problem = "a number in this goal is too large for a 64-bit float"
        raise error_at(span, problem, "state the goal in larger units") from None
    except RecursionError:
        problem = f"this goal is nested deeper than the limit of {limits.CALL_DEPTH:,} calls"
        raise error_at(
            span, problem, "a recursion must end, whatever the quantified reals are"
        ) from None
    if prop is True:
        machine.warnings.append(
            f"{span.place}: `{goal.name}` holds vacuously or trivially, whatever any model computes"
        )
    models = machine.executed
    machine.warnings += unit_warnings(claim, models)
    feature_names = [t.data.columns for t in machine.tables] + [m.feature_names for m in models]
    return Goal(
        goal.theory,
        goal.name,
        claim,
        tuple(dict.fromkeys(machine.warnings)),
        next(filter(None, feature_names), ()),
        next(filter(None, (model.class_names for model in models)), ()),
        tuple(machine.resources.files),
    )


def _selected(program: Program, goals: Sequence[str], theories: Sequence[str]) -> list[CheckedGoal]:
    everything = [goal for theory in program.theories for goal in theory.goals]
    wanted: set[tuple[str, str]] = set()
    for theory in theories:
        wanted |= {(g.theory, g.name) for g in _goals_of(program, theory, f"-T {theory}")}
    for option in goals:
        theory, _, names = option.rpartition(":")
        within = _goals_of(program, theory, f"-g {option}") if theory else everything
        known = [goal.name for goal in within]
        for name in map(str.strip, names.split(",")):
            if name not in known:
                advice = f"the goals are {listing(known)}" if known else "add one: `goal G: ...`"
                fix = suggestion(name, known, advice)
                raise InputError(f"-g {option}", f"there is no goal `{name}`", fix)
            wanted |= {(goal.theory, name) for goal in within if goal.name == name}
    chosen = [g for g in everything if (g.theory, g.name) in wanted or not (goals or theories)]
    if not chosen:
        raise InputError(program.text.name, "there is no goal to verify", "add one: `goal G: ...`")
    return chosen


def _goals_of(program: Program, theory: str, option: str) -> list[CheckedGoal]:
    known = {checked.name: checked.goals for checked in program.theories}
    if theory not in known:
        fix = suggestion(theory, known, f"the theories are {listing(known)}")
        raise InputError(option, f"{program.text.name} has no theory `{theory}`", fix)
    return known[theory]
