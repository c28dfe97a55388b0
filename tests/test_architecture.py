"""What docs/architecture.md says of the source, beyond the import contracts."""

import ast
from pathlib import Path

import jevcal

SOURCE = Path(jevcal.__file__).parent


def public(kind, folder=SOURCE):
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in folder.rglob("*.py"))
    found = [node for tree in trees for node in tree.body if isinstance(node, kind)]
    assert found
    return [node for node in found if not node.name.startswith("_")]


def test_every_statistical_function_has_a_worked_example():
    functions = public(ast.FunctionDef, SOURCE / "stats")
    assert [each.name for each in functions if ">>>" not in (ast.get_docstring(each) or "")] == []
