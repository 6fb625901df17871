"""Which provers there are: ours, the outside ones in the catalogue, and plug-ins."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name

import caisar
from caisar.backends.protocol import Prover, Settings
from caisar.nir.errors import InputError
from caisar.nir.query import Query
from caisar.options import Options

GROUP = "caisar.provers"
BUILT_IN = {
    "RABBit": "caisar.backends.rabbit.prover:Rabbit",
    "interval": "caisar.backends.interval:IntervalProver",
}
log = logging.getLogger("caisar.Autodetect")


@dataclass(frozen=True)
class Entry:
    """A prover by name. Its code is imported only when it is asked for."""

    name: str
    target: str
    """`module:attribute` of a callable that takes `Settings` and returns a `Prover`."""

    def make(self, settings: Settings) -> Prover:
        factory: Callable[[Settings], Prover] = resolve_name(self.target)
        return factory(settings)

    def version(self) -> str | None:
        """None if the prover is not installed."""
        if self.name in BUILT_IN:
            return caisar.__version__
        try:
            found: str | None = getattr(resolve_name(self.target), "version", lambda: "unknown")()
        except Exception as error:  # A broken plug-in must not take the others with it.
            log.warning("the prover %s does not load: %r", self.name, error)
            return None
        log.debug("%s (%s): %s", self.name, self.target, found or "not installed")
        return found


@dataclass(frozen=True)
class Choice:
    """The prover of a run. It can be pickled, so that each worker makes its own."""

    name: str
    target: str
    version: str
    settings: Settings

    @property
    def is_ours(self) -> bool:
        return self.name in BUILT_IN

    def make(self) -> Prover:
        return Entry(self.name, self.target).make(self.settings)

    def make_ready(self, query: Query) -> Prover:
        """A prover may put off loading until it is shown a query, so show it one off the clock."""
        prover = self.make()
        prover.refusal(query)
        return prover


def entries() -> Iterator[Entry]:
    """Of two with one name, the first. Each source is read only if the search gets that far."""
    taken = set()
    for source in (BUILT_IN.items, _catalogued, _plugged_in):
        for name, target in source():
            if name.lower() not in taken:
                taken.add(name.lower())
                yield Entry(name, target)


def _catalogued() -> Iterable[tuple[str, str]]:
    from caisar.backends.external import catalogue

    for attribute, value in vars(catalogue).items():
        if isinstance(value, catalogue.Outside):
            yield value.name, f"{catalogue.__name__}:{attribute}"


def _plugged_in() -> Iterable[tuple[str, str]]:
    from importlib.metadata import entry_points

    return sorted((p.name, f"{p.module}:{p.attr}") for p in entry_points(group=GROUP))


def choose(options: Options) -> Choice:
    entry = next((e for e in entries() if e.name.lower() == options.prover.lower()), None)
    version = entry.version() if entry else None
    if entry is None or version is None:
        problem = "is not installed" if entry else "is not a prover"
        names = ", ".join(entry.name for entry in entries() if entry.version())
        raise InputError("--prover", f"`{options.prover}` {problem}", f"use one of {names}")
    settings = Settings(
        altern=_altern(entry, options.altern),
        attack=options.attack,
        measure=options.measure,
        device=options.device,
        milp=options.milp,
        seed=options.seed,
        paper_rows=options.paper_rows,
        paper_iterations=options.paper_iterations,
    )
    return Choice(entry.name, entry.target, version, settings)


def able_to_try(query: Query) -> list[str]:
    """The installed provers that do not refuse the query."""
    names = []
    for entry in entries():
        try:
            if entry.version() and entry.make(Settings()).refusal(query) is None:
                names.append(entry.name)
        except Exception as error:  # This is only advice, on top of another prover's refusal.
            log.debug("%s cannot be asked: %r", entry.name, error)
    return names


def _altern(entry: Entry, altern: str | None) -> str | None:
    """Plug-ins check their own presets. `ACAS` asks nothing special of our provers."""
    if altern is None or entry.name not in BUILT_IN:
        return altern
    if altern.upper() == "ACAS":
        return None
    from caisar.backends.rabbit.names import ALTERNS

    known = list(ALTERNS) if entry.name == "RABBit" else []
    if altern.lower() not in known:
        raise InputError(
            "--prover-altern",
            f"{entry.name} has no strategy `{altern}`",
            f"use one of {', '.join([*known, 'ACAS'])}",
        )
    return altern.lower()
