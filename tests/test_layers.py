"""Imports point down the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def depth(module):
    """The modules beside the folders, such as `errors`, lie under them all."""
    folder = module.split(".")[1]
    return LAYERS.index(folder) if folder in LAYERS else len(LAYERS)


def upward(module, source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{module} has a relative import"
            names = (f"{getattr(node, 'module', '')}.{one.name}".lstrip(".") for one in node.names)
            yield from (name for name in names if name.startswith("cloudhpc.") and depth(name) < depth(module))


def test_the_table_has_every_folder():
    assert sorted(LAYERS) == sorted(path.parent.name for path in ROOT.glob("cloudhpc/*/__init__.py"))


def test_no_import_points_up():
    fronts = {ROOT / "cloudhpc/__init__.py", ROOT / "cloudhpc/__main__.py"}
    for path in set(ROOT.glob("cloudhpc/**/*.py")) - fronts:
        module = ".".join(path.relative_to(ROOT).parts)
        assert not list(upward(module, path.read_text())), module


def test_an_upward_import_is_seen():
    assert list(upward("cloudhpc.store.run", "def f():\n from cloudhpc import cli")) == ["cloudhpc.cli"]
