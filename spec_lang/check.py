"""Loading and checking theories. Nothing here imports numpy, so that `caisar check` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from caisar.nir.errors import InputError
from caisar.spec_lang import files, hints, limits, types
from caisar.spec_lang import syntax as s
from caisar.spec_lang.contracts import verification_condition
from caisar.spec_lang.diagnostics import Text, error_at, listing, suggestion
from caisar.spec_lang.infer import Inference
from caisar.spec_lang.parser import parse
from caisar.spec_lang.scope import Findings, Namespace, Symbol, initial_namespace
from caisar.spec_lang.types import BOOL, Constructor, Unknown

_MOVED = {"caisar.Vector": "caisar.types.Vector"}
_OLD_NAMES = {"DatasetClassification": "CSV", "DatasetClassificationProps": "ClassRobustCSV"}


@dataclass(frozen=True)
class CheckedGoal:
    theory: str
    statement: s.Statement
    axioms: tuple[s.Statement, ...]

    @property
    def name(self) -> str:
        return self.statement.head.name


@dataclass
class CheckedTheory:
    name: str
    scope: Namespace = field(default_factory=initial_namespace)
    exports: Namespace = field(default_factory=Namespace)
    declared: dict[tuple[str, str], s.Declared] = field(default_factory=dict)
    axioms: list[s.Statement] = field(default_factory=list)
    goals: list[CheckedGoal] = field(default_factory=list)


def check_theory(
    source: Path | str, *, load_path: Sequence[Path | str] = ()
) -> list[tuple[str, str]]:
    """Parse and type-check a file, or a theory's text. Returns each goal's theory and name."""
    return [
        (g.theory, g.name) for t in checked_program(source, load_path).theories for g in t.goals
    ]


def checked_program(source: Path | str, load_path: Sequence[Path | str] = ()) -> "Program":
    """A sweep compiles one text hundreds of times, so what needs only the library is kept."""
    text, folders = files.read_source(source), tuple(map(Path, load_path))
    kept = _kept(text.name, text.content, text.folder, folders)
    if kept:
        return kept[0]
    program = Program(text, folders)
    if program.is_self_contained:
        kept.append(program)
    return program


@lru_cache(maxsize=8)
def _kept(*_key: object) -> list["Program"]:
    return []


class Program:
    """A checked file, with all that it uses."""

    def __init__(self, text: Text, load_path: tuple[Path, ...]) -> None:
        self.text, self.load_path = text, load_path
        self.findings = Findings()
        self.settable: list[Symbol] = []
        """The constants that `-D` gives values to."""
        self._files: dict[Path, list[s.Theory]] = {}
        self._checked: dict[s.Theory, CheckedTheory | None] = {}
        with limits.deep_recursion():
            parsed = parse(self.text)
            if not parsed:
                fix = "a file holds one or more `theory Name ... end`"
                raise InputError(self.text.name, "there is no theory in this file", fix)
            self.theories = [self._theory(theory, parsed) for theory in parsed]

    @property
    def is_self_contained(self) -> bool:
        return all(theory.span.text.in_library for file in self._files.values() for theory in file)

    def _theory(self, theory: s.Theory, file: list[s.Theory]) -> CheckedTheory:
        if done := self._checked.get(theory):
            return done
        earlier = file[: file.index(theory)]
        if any(other.head.name == theory.head.name for other in earlier):
            raise error_at(
                theory.head.span,
                f"there is already a theory `{theory.head.name}`",
                "choose another name",
            )
        self._checked[theory] = None
        checked = CheckedTheory(theory.head.name)
        for declaration in theory.declarations:
            try:
                self._declaration(declaration, checked, earlier)
            except InputError as error:
                raise hints.misspelt_keyword(declaration.span, checked.scope) or error from None
            except types.TypeTooLargeError:
                problem = f"a type here has more than the limit of {limits.TYPE_SIZE:,} parts"
                raise error_at(declaration.span, problem, "keep its parts in a record") from None
            except RecursionError:
                problem = f"this is nested deeper than the limit of {limits.NESTING:,} levels"
                raise error_at(declaration.span, problem, hints.NESTING) from None
        self._checked[theory] = checked
        return checked

    def _declaration(
        self, part: s.Declaration, into: CheckedTheory, earlier: list[s.Theory]
    ) -> None:
        if isinstance(part, s.Use):
            self._use(part, into, earlier)
            return
        _reserve(into, type(part).__name__, part.head)
        inference = Inference(into.scope, self.findings, files.home_of)
        if isinstance(part, s.TypeDeclaration):
            self._type(part, into, inference)
        elif isinstance(part, s.Definition):
            self._definition(part, into, inference)
        else:
            inference.check(part.body, BOOL, {})
            inference.finish()
            if part.assumed:
                into.axioms.append(part)
            else:
                into.goals.append(CheckedGoal(into.name, part, tuple(into.axioms)))

    def _use(self, use: s.Use, into: CheckedTheory, earlier: list[s.Theory]) -> None:
        *path, name = _MOVED.get(str(use.theory), str(use.theory)).split(".")
        file = self._file(use, path) if path else earlier
        theory = next((t for t in file if t.head.name == name), None)
        if theory is None:
            raise _unknown_theory(use, [t.head.name for t in file])
        if self._checked.get(theory, True) is None:
            problem = f"`{use.theory}` uses itself, by way of this line"
            raise error_at(use.span, problem, "move what the theories share into one of its own")
        used = self._theory(theory, file)
        inner = used.exports.scopes
        if theory.span.text.in_library:  # Its own aliases never hide those of the user.
            inner = {alias: one for alias, one in inner.items() if alias not in into.scope.scopes}
        if use.opened:
            into.scope.include(replace(used.exports, scopes=inner))
        qualified = Namespace(scopes={use.alias or name: replace(used.exports, scopes={})})
        into.scope.include(qualified)
        into.exports.include(
            used.exports if use.exported else Namespace(scopes=inner if use.opened else {})
        )
        into.exports.include(qualified)
        into.axioms += [axiom for axiom in used.axioms if axiom not in into.axioms]

    def _file(self, use: s.Use, path: list[str]) -> list[s.Theory]:
        file = files.find_file(path, (*self.load_path, use.span.text.folder))
        if file is None:
            return []
        key = file.resolve()
        if key not in self._files:
            self._files[key] = files.theories_in(file)
        return self._files[key]

    def _type(self, part: s.TypeDeclaration, into: CheckedTheory, inference: Inference) -> None:
        name = part.head.name
        inference.variables = {p: Constructor(p) for p in part.parameters}
        parameters = tuple(inference.variables.values())
        # Two records of the library are called `bounds`; messages tell them apart by their theory.
        ambiguous = part.span.text.in_library and name == "bounds"
        constructor = Constructor(f"{into.name}.{name}" if ambiguous else name, parameters)
        if part.alias is not None:
            constructor.alias = inference.type_of(part.alias)
            list(types.parts(constructor.alias))  # Refuses a type that is too large.
        for binder in part.fields:
            _reserve(into, "Definition", s.Declared(binder.span, binder.name))
            constructor.fields[binder.name] = content = inference.type_of(binder.type)
            reader = types.ARROW(constructor(*(p() for p in parameters)), content)
            symbol = Symbol(binder.name, reader, record=constructor)
            self.findings.fields[binder.name] = (symbol, *self.findings.fields.get(binder.name, ()))
            _define(into, symbol)
        constructor.variants = tuple(variant.name for variant in part.variants)
        for variant in part.variants:
            _reserve(into, "Definition", variant)
            _define(into, Symbol(variant.name, constructor(*(p() for p in parameters))))
        if unbound := [v for v in inference.variables if v not in part.parameters]:
            problem = f"{listing(unbound)} is not a parameter of `{name}`"
            raise error_at(part.head.span, problem, f"write `type {name} {unbound[0]} = ...`")
        constructor = types.PRIMITIVE_TYPES.get(part.head.primitive or "", constructor)
        into.scope.types[name] = into.exports.types[name] = constructor

    def _definition(self, part: s.Definition, into: CheckedTheory, inference: Inference) -> None:
        local, result = inference.bind(part.binders, {}), inference.type_of(part.result)
        parameters = [self.findings.binder_types[binder] for binder in part.binders]
        type_ = types.function_type(parameters, result)
        symbol = Symbol(part.head.name, type_, part, part.head.primitive)
        if part.recursive:
            _define(into, symbol)
        for condition in part.requires:
            inference.check(condition, BOOL, local)
        if part.body is not None:
            inference.check(part.body, result, local)
        for promise in part.ensures:
            inference.check(promise, types.ARROW(result, BOOL), local)
        inference.finish()
        for position, unknown in enumerate(types.parts(type_)):
            if isinstance(unknown, Unknown) and unknown.solution is None:
                unknown.solution = Constructor(f"'a{position}")()
        if not part.recursive:
            _define(into, symbol)
        if part.body is None and not part.binders:
            self.settable.append(symbol)
        if condition_goal := verification_condition(part, self.findings):
            into.goals.append(CheckedGoal(into.name, condition_goal, tuple(into.axioms)))


def _define(theory: CheckedTheory, symbol: Symbol) -> None:
    theory.scope.define(symbol)
    theory.exports.define(symbol)


def _reserve(theory: CheckedTheory, kind: str, head: s.Declared) -> None:
    first = theory.declared.setdefault((kind, head.name), head)
    if first is not head:
        problem = f"`{head.name}` is already declared on line {first.span.line}"
        raise error_at(head.span, problem, "choose another name")


def _unknown_theory(use: s.Use, neighbours: list[str]) -> InputError:
    *path, name = use.theory.path
    library = [full_name for full_name, _ in files.library_theories()]
    moved = [known for known in library if known.endswith(f".{_OLD_NAMES.get(name, name)}")]
    known = [*library, *(".".join([*path, other]) for other in neighbours)]
    advice = "define it earlier in this file"
    if path:
        advice = f"put it in `{'/'.join(path)}.mlw`, beside this file or in a folder given by -L"
    fix = f"did you mean `{moved[0]}`?" if moved else suggestion(str(use.theory), known, advice)
    return error_at(use.span, f"cannot find the theory `{use.theory}`", fix)
