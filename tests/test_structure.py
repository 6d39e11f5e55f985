"""The rules of the layout that the import linter cannot state."""

import ast
import graphlib
from pathlib import Path

import grimp

import lit_saferl
from lit_saferl.config.catalog import ALGORITHMS
from lit_saferl.nets.actor import Actor


def test_no_algorithm_is_more_than_four_classes_deep():
    for name in ALGORITHMS:
        assert sum(issubclass(base, lit_saferl.Algorithm) for base in getattr(lit_saferl, name).__mro__) <= 4, name


def test_imports_form_no_circle():
    graph = grimp.build_graph("lit_saferl", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def test_no_code_asks_an_actor_for_its_class():
    lit_saferl.load  # noqa: B018 - It imports every built-in actor.
    actors = {kind.__name__ for kind in descendants(Actor) if kind.__module__.startswith("lit_saferl")}
    assert len(actors) >= 8
    for path in Path(lit_saferl.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
                assert not actors & {getattr(each, "id", "") for each in ast.walk(node.args[1])}, path
