"""The shape of the project: the kit stands alone, and in the tool data goes one way."""

import ast
import graphlib
import unittest

from tests.support import KIT

MODULES = {".".join(p.relative_to(KIT).with_suffix("").parts): p for p in KIT.glob("effectgate/**/*.py")}
MODULES |= {path.stem: path for path in KIT.glob("*.py")}


def imports(name):
    found = set()
    for node in ast.walk(ast.parse(MODULES[name].read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return found


class LayoutTest(unittest.TestCase):
    def test_the_top_level_is_the_kit(self):
        names = sorted(path.name for path in KIT.glob("*.py"))
        self.assertEqual(names, ["evidence.py", "reproduce.py", "run_cases.py", "transfer.py"])

    def test_there_is_no_import_cycle(self):
        graph = {name: imports(name) & MODULES.keys() for name in MODULES}
        self.assertIn("effectgate.model.history", graph["effectgate.gates.sweep"])
        self.assertEqual(set(graphlib.TopologicalSorter(graph).static_order()), MODULES.keys())
