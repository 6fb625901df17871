"""The models and datasets that a theory names. Each file is read once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from caisar.models.dataset import Dataset
from caisar.models.readers import read_model
from caisar.models.tables import read_dataset
from caisar.nir.graph import Graph
from caisar.spec_lang.diagnostics import Span, error_at
from caisar.spec_lang.files import is_file
from caisar.spec_lang.tables import Table


class Resources:
    def __init__(
        self, ready: Mapping[str, Graph | Dataset], load_path: Sequence[Path], typed: set[str]
    ) -> None:
        """`typed` holds the names that came from the command line."""
        self._ready, self._load_path, self._typed = ready, load_path, typed
        self._models: dict[Path | str, Graph] = {}
        self._tables: dict[tuple[Path | str, str | None], Table] = {}
        self.files: list[Path] = []

    @property
    def models(self) -> list[Graph]:
        return list(self._models.values())

    def model(self, name: str, site: Span) -> Graph:
        source = name if name in self._ready else self._find(name, site)
        if source not in self._models:
            model = read_model(source) if isinstance(source, Path) else self._ready[name]
            if not isinstance(model, Graph):
                raise error_at(site, f"`{name}` is a dataset, not a model", "use `read_dataset`")
            self._models[source] = model if model.name else replace(model, name=name)
        return self._models[source]

    def table(self, site: Span, name: str, label: str | None = None) -> Table:
        source = name if name in self._ready else self._find(name, site)
        if (source, label) not in self._tables:
            data = read_dataset(source, label) if isinstance(source, Path) else self._ready[name]
            if not isinstance(data, Dataset):
                raise error_at(site, f"`{name}` is a model, not a dataset", "use `read_model`")
            self._tables[source, label] = Table(data, range(len(data.labels)))
        return self._tables[source, label]

    def _find(self, name: str, site: Span) -> Path:
        """A name is looked for first where its author stood: in the shell, or beside the theory."""
        nearby = [Path(), site.text.folder] if name in self._typed else [site.text.folder, Path()]
        folders = list(dict.fromkeys([*nearby, *self._load_path]))
        path = next((folder / name for folder in folders if is_file(folder / name)), None)
        if path is None:
            looked = ", ".join(f"`{folder}`" for folder in folders)
            fix = f"it was looked for in {looked}: check the name, or add its folder with -L"
            fix = "check the path" if Path(name).is_absolute() else fix
            raise error_at(site, f"there is no file `{name}`", fix)
        if path not in self.files:
            self.files.append(path)
        return path
