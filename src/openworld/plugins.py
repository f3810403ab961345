"""Builds the registries that map model names to built-in classes and to those in plugin files."""

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from openworld.errors import OpenWorldError, format_suggestion
from openworld.settings import Settings
from openworld.utils.hashing import compute_fingerprint
from openworld.utils.paths import PACKAGE_DIRECTORY

_plugin_directories: set[Path] = set()  # of the plugins that have been imported


@dataclass(frozen=True)
class ModelSpec[Model]:
    """Locates a model's class and settings. A built-in model imports torch only when `load` is called."""

    module: str
    class_name: str
    settings_type: type[Settings]
    sources: tuple[Path, ...]
    plugin: Path | None = None

    @classmethod
    def from_builtin_package(cls, package: str, class_name: str, settings_name: str | None = None) -> ModelSpec[Model]:
        """Return the spec of `class_name` in `package`, which has a model.py and a settings.py.

        `settings_name` defaults to `class_name` followed by `Settings`.
        """
        settings_module = importlib.import_module(f"openworld.{package}.settings")
        directory = PACKAGE_DIRECTORY.joinpath(*package.split("."))
        return cls(
            f"openworld.{package}.model",
            class_name,
            getattr(settings_module, settings_name or f"{class_name}Settings"),
            (directory / "model.py", directory / "settings.py", *sorted(directory.glob("*.safetensors"))),
        )

    def load(self) -> type[Model]:
        """Import and return the model class."""
        model: type[Model] = getattr(importlib.import_module(self.module), self.class_name)
        return model


def build_registry[Model](
    built_in: dict[str, ModelSpec[Model]], plugins: Iterable[Path], base_class: type, default_settings: type[Settings]
) -> dict[str, ModelSpec[Model]]:
    """Return the built-in specs and those of the plugins' models, by name.

    Args:
        built_in: The specs of the built-in models.
        plugins: Python files, which are executed.
        base_class: Each subclass of it that defines `name` is registered.
        default_settings: The settings class of a model that has no `settings_type`.
    """
    registry = dict(built_in)
    modules = {path: import_plugin(path) for path in dict.fromkeys(plugins)}
    candidates = [
        (path, module, attribute, model)
        for path, module in modules.items()
        for attribute, model in find_model_classes(module).items()
        if issubclass(model, base_class)
    ]
    # A plugin may import another's class to subclass it, so the file that defines a class registers it first.
    definitions: dict[str, tuple[str | None, str]] = {}
    for path, module, attribute, model in sorted(
        candidates, key=lambda entry: entry[3].__module__ != entry[1].__name__
    ):
        name, definition = vars(model)["name"], _get_definition(model)
        if name in registry and definitions.get(name) != definition:
            raise OpenWorldError(f"{path}: there is already a model named {name!r}.")
        definitions[name], settings_type = definition, getattr(model, "settings_type", default_settings)
        registry.setdefault(name, ModelSpec(module.__name__, attribute, settings_type, (path,), path))
    return registry


def _get_definition(model: type) -> tuple[str | None, str]:
    """Return the file and the name of the class `model`. One file may be imported under two module names."""
    return getattr(sys.modules.get(model.__module__), "__file__", None), model.__qualname__


def resolve_model_class[Model](
    model: str | type[Model], built_in: dict[str, ModelSpec[Model]], default_settings: type[Settings]
) -> tuple[str, type[Model], type[Settings]]:
    """Return the name, class and settings class of `model`, which is a key of `built_in` or a user's class.

    `default_settings` applies to a class that has no `settings_type`.
    """
    if not isinstance(model, str):
        return getattr(model, "name", model.__name__), model, getattr(model, "settings_type", default_settings)
    if model not in built_in:
        raise OpenWorldError(f"There is no model {model!r}. {format_suggestion(model, built_in)}")
    return model, built_in[model].load(), built_in[model].settings_type


def find_model_classes(module: ModuleType) -> dict[str, type]:
    """Return the model classes in `module` that define `name`, keyed by attribute name."""
    return {
        attribute: value
        for attribute, value in vars(module).items()
        if isinstance(value, type) and hasattr(value, "takes_new_facts") and "name" in vars(value)
    }


def import_plugin(path: Path) -> ModuleType:
    """Import the file at `path`. It may import modules in its directory, absolutely or relatively."""
    if not path.is_file() or path.suffix != ".py":
        raise OpenWorldError(f"plugins: {path} is not a Python file.")
    directory = path.resolve().parent
    package = f"openworld_plugins_{compute_fingerprint(str(directory))}"
    module_name = f"{package}.plugin_{compute_fingerprint(path.name, path.read_bytes().hex())}"
    if module_name in sys.modules:
        return sys.modules[module_name]
    _add_to_sys_path(directory, package)
    spec = importlib.util.spec_from_file_location(module_name, path.resolve())
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        if not find_model_classes(module):
            raise OpenWorldError(f"plugins: {path} defines no subclass of Method or LinkPredictor with a `name`.")
    except Exception as error:
        del sys.modules[module_name]
        if isinstance(error, OpenWorldError):
            raise
        raise OpenWorldError(f"plugins: {path} cannot be imported. {_format_import_error(error, directory)}") from None
    return module


def _add_to_sys_path(directory: Path, package: str) -> None:
    spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(directory)]
    sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
    # Two plugins may each have a `helpers.py`: unload the other plugins' modules and search `directory` before theirs.
    other_directories = _plugin_directories - {directory}
    for name in (path.stem for path in directory.glob("*.py")):
        if Path(getattr(sys.modules.get(name), "__file__", None) or "").parent in other_directories:
            del sys.modules[name]
    insert_index = min(
        (index for index, entry in enumerate(sys.path) if Path(entry) in other_directories), default=len(sys.path)
    )
    sys.path.insert(insert_index, str(directory))
    _plugin_directories.add(directory)
    importlib.invalidate_caches()


def _format_import_error(error: Exception, directory: Path) -> str:
    if isinstance(error, SyntaxError):
        return f"{Path(error.filename or '').name}, line {error.lineno}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    # The plugin's directory may contain a virtual environment.
    plugin_frames = [
        frame for frame in frames if frame.filename.startswith(str(directory)) and "site-packages" not in frame.filename
    ]
    last_frame = (plugin_frames or frames)[-1]
    return f"{Path(last_frame.filename).name}, line {last_frame.lineno}: {type(error).__name__}: {error}"
