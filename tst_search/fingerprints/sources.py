"""Finds the statements of a user's modules that a name depends on, without running them."""

import ast
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from tst_search.errors import UserError
from tst_search.hashing import compute_hash

ALL_NAMES = "*"
_DYNAMIC_LOOKUPS = {"globals", "vars", "eval", "exec"}  # these can reach any name
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def is_installed(path: Path) -> bool:
    """Check whether `path` is in the standard library or in an installed distribution."""
    in_distribution = bool({"site-packages", "dist-packages"} & set(path.parts))
    return in_distribution or path.is_relative_to(sysconfig.get_path("stdlib"))


class _Module:
    """The top-level statements of a module, and the indices of those that have been reached."""

    def __init__(self, name: str, spec: ModuleSpec) -> None:
        self.package = name if spec.submodule_search_locations else name.rpartition(".")[0]
        try:
            tree = ast.parse(Path(str(spec.origin)).read_bytes())
        except SyntaxError as error:
            raise UserError(f"{spec.origin}, line {error.lineno}: {error.msg}.") from None
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | _Definition) and ast.get_docstring(node) is not None:
                del node.body[0]
        self.statements = [*_split_statements(tree.body)]
        self.bindings: dict[str, list[int]] = defaultdict(list)
        for index, statement in enumerate(self.statements):
            for name in _get_bound_names(statement):
                self.bindings[name].append(index)
        self.reached: set[int] = set()

    def has_side_effects(self, statement: ast.stmt) -> bool:
        """Check whether `statement` may do more on import than bind a name."""
        if not isinstance(statement, _Definition):
            return not _get_bound_names(statement)
        # A decorator that the module defines may register the definition.
        return any(
            not isinstance(self.statements[index], ast.Import | ast.ImportFrom)
            for decorator in statement.decorator_list
            for name in _get_used_names(decorator)
            for index in self.bindings.get(name, ())
        )


class SourceWalker:
    """Follows names through the modules that are not installed, and those of `root_package`."""

    def __init__(self, root_package: str) -> None:
        self._root_package = root_package
        self._modules: dict[str, _Module | None] = {}

    def visit(self, module_name: str, names: Collection[str]) -> None:
        """Reach the definitions of `names` in the module, and all that importing it runs."""
        if module := self._load(module_name):
            for name in names:
                all_indices = range(len(module.statements))
                for index in all_indices if name == ALL_NAMES else module.bindings.get(name, ()):
                    self._mark_reachable(module, index)
        for name in names:
            if name != ALL_NAMES and self._load(submodule := f"{module_name}.{name}"):
                self.visit(submodule, [ALL_NAMES])

    def is_user_module(self, name: str) -> bool:
        """Check whether the module `name` is the running script, or one that `visit` follows."""
        return name == "__main__" or self._find_user_module(name) is not None

    def compute_digests(self) -> dict[str, str]:
        """Digest the statements that have been reached, by module."""
        return {
            name: compute_hash([ast.unparse(module.statements[i]) for i in sorted(module.reached)])
            for name, module in self._modules.items()
            if module and module.reached
        }

    def _load(self, name: str) -> _Module | None:
        if name in self._modules:
            return self._modules[name]
        self._modules[name] = None
        spec = self._find_user_module(name)
        if parent := spec and name.rpartition(".")[0]:
            self._load(parent)
        if not (spec and str(spec.origin).endswith(".py") and Path(str(spec.origin)).is_file()):
            return None
        module = self._modules[name] = _Module(name, spec)
        for index, statement in enumerate(module.statements):
            if module.has_side_effects(statement):
                self._mark_reachable(module, index)
            else:
                for imported_name, _ in _get_imports([statement], module.package):
                    self._load(imported_name)
        return module

    def _find_user_module(self, name: str) -> ModuleSpec | None:
        package, (parent, _, last_component) = name.partition(".")[0], name.rpartition(".")
        if package in ("", "tst_search", "__main__"):
            return None
        spec = None
        if not parent:
            with suppress(ValueError):  # a module that was made in memory has no spec
                spec = find_spec(name) or PathFinder.find_spec(name, [str(Path.cwd())])
        elif (
            parent_spec := self._find_user_module(parent)
        ) and parent_spec.submodule_search_locations:
            # `find_spec` would import the parent, and a dotted namespace package needs it too.
            spec = PathFinder.find_spec(last_component, [*parent_spec.submodule_search_locations])
        if spec and package != self._root_package:
            paths = [spec.origin] if spec.origin else spec.submodule_search_locations or ()
            if spec.origin in ("built-in", "frozen") or all(is_installed(Path(p)) for p in paths):
                return None
        return spec

    def _mark_reachable(self, module: _Module, index: int) -> None:
        if index in module.reached:
            return
        module.reached.add(index)
        statement = module.statements[index]
        for imported_name, attribute in _get_imports(ast.walk(statement), module.package):
            self.visit(imported_name, [attribute])
        used_names = _get_used_names(statement)
        for name in [*module.bindings] if used_names & _DYNAMIC_LOOKUPS else used_names:
            for binding in module.bindings.get(name, ()):
                self._mark_reachable(module, binding)


def _split_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements that run on import, with one import statement for each name."""
    for statement in body:
        match statement:
            case ast.If(test=test) if ast.unparse(test) in _MAIN_GUARDS:
                yield from _split_statements(statement.orelse)
            case ast.Import(names=aliases):
                yield from (ast.Import([alias]) for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                yield from (ast.ImportFrom(module, [alias], level) for alias in aliases)
            case ast.Expr(value=ast.Constant()):
                pass
            case _:
                yield statement


def _get_bound_names(statement: ast.stmt) -> list[str]:
    """Return the names that a definition, import or simple assignment binds."""
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]) if alias.name != ALL_NAMES:
            return [alias.asname or alias.name.partition(".")[0]]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
    return []


def _get_used_names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _get_imports(nodes: Iterable[ast.AST], package: str | None) -> Iterator[tuple[str, str]]:
    """Yield each module that `nodes` import, with the name that they take from it."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from ((name, ALL_NAMES) for name in {alias.name, alias.name.split(".")[0]})
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((module, alias.name) for alias in node.names)
