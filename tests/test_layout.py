"""The shape of the project: the kit stands alone, and in the tool data goes one way."""

import ast
import graphlib
import unittest

from support import KIT

MODULES = {".".join(p.relative_to(KIT).with_suffix("").parts): p for p in KIT.glob("effectgate/**/*.py")}
MODULES |= {path.stem: path for path in KIT.glob("*.py")}
# Each may import only from those before it.
FOLDERS = ["state", "suite", "worker", "watch", "trials", "judging", "gates", "report"]


def imports(name):
    found = set()
    for node in ast.walk(ast.parse(MODULES[name].read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return found


def folder_of(name):
    return next((FOLDERS.index(part) for part in name.split(".")[1:2] if part in FOLDERS), None)


class LayoutTest(unittest.TestCase):
    def test_the_top_level_is_the_kit(self):
        names = sorted(path.name for path in KIT.glob("*.py"))
        self.assertEqual(names, ["evidence.py", "reproduce.py", "run_cases.py", "transfer.py"])

    def test_there_is_no_import_cycle(self):
        graph = {name: imports(name) & MODULES.keys() for name in MODULES}
        self.assertIn("effectgate.judging.history", graph["effectgate.gates.faults"])
        self.assertEqual(set(graphlib.TopologicalSorter(graph).static_order()), MODULES.keys())

    def test_a_folder_imports_only_from_those_before_it(self):
        pairs = [(name, other) for name in MODULES for other in imports(name) & MODULES.keys()]
        places = {pair: tuple(map(folder_of, pair)) for pair in pairs}
        self.assertEqual([p for p, (own, its) in places.items() if None not in (own, its) and its > own], [])

    def test_judging_imports_nothing_that_touches_the_world(self):
        world = {"os", "sys", "sqlite3", "subprocess", "time", "random", "pathlib"}
        world |= {f"effectgate.trials.{name}" for name in ("lab", "benches", "host", "folders", "clock")}
        judges = [name for name in MODULES if name.startswith("effectgate.judging.")]
        self.assertGreater(len(judges), 5)
        self.assertEqual({name: imports(name) & world for name in judges if imports(name) & world}, {})
