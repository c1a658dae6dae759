"""No modules import each other in a circle, not even inside functions."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODULES = {
    ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path
    for source in ROOT.glob("p*/retape-*/src")
    for path in source.rglob("*.py")
}


def imports(node):
    """The modules that this code imports when it runs."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            return
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module, names):
            paths = (f"{module}.{alias.name}" for alias in names)
            yield from (path if path in MODULES else module for path in paths)
        case ast.Call(function, [ast.Constant(name)]):
            if ast.unparse(function).endswith(("import_module", "import_lazily")):
                yield name
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def test_there_is_no_cycle():
    graph = {name: set(imports(ast.parse(path.read_text()))) for name, path in MODULES.items()}
    # Layers reach the plugins' functions through the package, which is whole when they are called.
    for imported in graph.values():
        imported.discard("retape")
    graphlib.TopologicalSorter(graph).prepare()
