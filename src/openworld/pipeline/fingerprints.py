"""Fingerprints the code that a job runs, since Snakemake does not notice a change in an imported module.

A module is hashed by its syntax tree, so comments, docstrings and formatting have no effect.
"""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from openworld.utils.hashing import compute_fingerprint, hash_file
from openworld.utils.paths import PACKAGE_DIRECTORY

# These list every model. A job covers its own model through that model's source files.
REGISTRIES = {PACKAGE_DIRECTORY / name for name in ("methods/registry.py", "predictors/registry.py")}


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


@cache
def _parse_module(path: Path, content_digest: str) -> tuple[str, list[ast.Import | ast.ImportFrom]]:
    """Return the syntax-tree digest and all imports of the module at `path`. `content_digest` is a cache key."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return content_digest, []  # the job that imports it reports the error
    imports, pending = [], list[ast.AST]([tree])
    for node in pending:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(node)
        for name in ("body", "orelse", "finalbody", "handlers", "cases"):
            if isinstance(block := getattr(node, name, None), list):
                block[:] = [statement for statement in block if not _is_docstring(statement)]
                pending += block
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), imports


def _find_module_file(base: Path) -> Path | None:
    return next((path for path in (base / "__init__.py", base.with_name(f"{base.name}.py")) if path.is_file()), None)


class _ImportResolver:
    """This class resolves imports within the package and within the directories of plugins."""

    def __init__(self, directories: list[Path]) -> None:
        self.directories = directories

    def iter_imported_files(self, path: Path, only: set[str] | None = None) -> Iterator[Path]:
        """Yield the files that the module at `path` imports, or only those that provide the names in `only`."""
        for node in _parse_module(path, hash_file(path))[1]:
            names = [alias.name for alias in node.names if only is None or (alias.asname or alias.name) in only]
            if isinstance(node, ast.Import):
                yield from (file for name in names for file in self._resolve(self._get_roots(name), name, ["*"]))
            elif names:
                roots = [path.parents[node.level - 1]] if node.level else self._get_roots(node.module or "")
                yield from self._resolve(roots, node.module or "", names)

    def _get_roots(self, module: str) -> list[Path]:
        return [PACKAGE_DIRECTORY.parent] if module.partition(".")[0] == PACKAGE_DIRECTORY.name else self.directories

    def _resolve(self, roots: list[Path], module: str, names: list[str]) -> Iterator[Path]:
        for base in roots:
            for component in filter(None, module.split(".")):
                base /= component
                # Importing a module runs its packages too. Ours only lists the public API, which is followed by name.
                if base != PACKAGE_DIRECTORY and (file := _find_module_file(base)):
                    yield file
            yield from filter(None, (_find_module_file(base / name) for name in names))
            if base == PACKAGE_DIRECTORY:
                yield from self.iter_imported_files(base / "__init__.py", None if "*" in names else set(names))


def collect_source_files(*roots: Path) -> list[Path]:
    """Return `roots`, the package and plugin modules that they import transitively, and the weights shipped there."""
    files = dict.fromkeys(path.resolve() for path in roots)
    imports = _ImportResolver(
        list(dict.fromkeys(path.parent for path in files if not path.is_relative_to(PACKAGE_DIRECTORY)))
    )
    for path in (pending := list(files)):
        if path.suffix == ".py":
            new_files = [
                imported for imported in dict.fromkeys(imports.iter_imported_files(path)) if imported not in files
            ]
            files |= dict.fromkeys(new_files)
            pending += new_files
    directories = dict.fromkeys(path.parent for path in files if path.is_relative_to(PACKAGE_DIRECTORY))
    shipped_weights = [path for directory in directories for path in directory.glob("*.safetensors")]
    return [path for path in (*files, *shipped_weights) if path not in REGISTRIES]


def compute_code_fingerprint(*roots: Path) -> str:
    """Return the fingerprint of `roots` and the files that they depend on."""
    digests = ((path, hash_file(path)) for path in collect_source_files(*roots))
    return compute_fingerprint(
        sorted(_parse_module(path, digest)[0] if path.suffix == ".py" else digest for path, digest in digests)
    )


def get_last_edit_time() -> int:
    """Return the latest ctime, in nanoseconds, of the package's modules, without parsing them."""
    return max(path.stat().st_ctime_ns for path in PACKAGE_DIRECTORY.rglob("*.py"))
