"""The shape of the project: the kit stands alone, and in the tool each folder imports what it says."""

import ast
import graphlib
import re
import unittest
from collections import Counter

from tests.support import KIT

PATHS = [*KIT.glob("*.py"), *KIT.glob("effectgate/**/*.py")]
TREES = {
    ".".join(path.relative_to(KIT).with_suffix("").parts): ast.parse(path.read_bytes()) for path in PATHS
}
TOOL = [name for name in TREES if name.startswith("effectgate.")]
FOLDERS = {name.removesuffix(".__init__"): TREES[name] for name in TOOL if name.endswith(".__init__")}
ORDER = "model redact snapshot suite judge report worker runner gates watch cli".split()
IN_THE_USERS_PROCESS = ("effectgate.worker.", "effectgate.watch.agent.")


def imports(name):
    found = set()
    for node in ast.walk(TREES[name]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return found


GRAPH = {name: imports(name) & TREES.keys() for name in TREES}


def reached_from(name):
    reached = {name}
    while more := {other for each in reached for other in GRAPH[each]} - reached:
        reached |= more
    return reached


def rules():
    """By folder: what its __init__.py says that it may import."""
    said = {
        folder: re.search(r"May import: (.*)\.", ast.get_docstring(FOLDERS[folder])) for folder in FOLDERS
    }
    return {folder: found[1].split(", ") for folder, found in said.items() if found}


class ImportsTest(unittest.TestCase):
    def test_there_is_no_cycle(self):
        self.assertIn("effectgate.model.history", GRAPH["effectgate.gates.sweep"])
        self.assertEqual(set(graphlib.TopologicalSorter(GRAPH).static_order()), TREES.keys())

    def test_a_folder_may_import_only_those_before_it(self):
        self.assertEqual({folder.split(".")[1] for folder in FOLDERS if "." in folder}, set(ORDER))
        for index, folder in enumerate(ORDER):
            self.assertLessEqual(set(rules()[f"effectgate.{folder}"]), {"nothing", *ORDER[:index]}, folder)

    def test_each_module_imports_only_what_its_folder_may(self):
        said = rules()
        for name in TOOL:
            if folder := max((f for f in said if name.startswith(f"{f}.")), key=len, default=None):
                allowed = (f"{folder}.", *(f"effectgate.{each}." for each in ("launch", *said[folder])))
                self.assertEqual([m for m in GRAPH[name] if not f"{m}.".startswith(allowed)], [], name)

    def test_judging_and_reports_reach_nothing_that_runs_the_users_code(self):
        for name in TOOL:
            if name.startswith(("effectgate.judge.", "effectgate.report.")):
                self.assertEqual([m for m in reached_from(name) if m.startswith(IN_THE_USERS_PROCESS)], [])

    def test_the_main_process_imports_nothing_of_the_agent(self):
        reached = reached_from("effectgate.cli.commands")
        self.assertIn("effectgate.watch.session", reached)
        self.assertEqual([name for name in reached if ".agent." in name], [])

    def test_judging_and_the_model_import_nothing_that_touches_the_world(self):
        world = {"os", "sys", "sqlite3", "subprocess", "time", "random", "pathlib"}
        pure = [name for name in TOOL if name.startswith(("effectgate.judge.", "effectgate.model."))]
        self.assertGreater(len(pure), 20)
        self.assertEqual({name: imports(name) & world for name in pure if imports(name) & world}, {})


class LayoutTest(unittest.TestCase):
    def test_the_top_level_is_the_kit(self):
        names = sorted(path.name for path in KIT.glob("*.py"))
        self.assertEqual(names, ["evidence.py", "reproduce.py", "run_cases.py", "transfer.py"])

    def test_the_tool_is_small_and_so_is_each_folder(self):
        self.assertLess(
            sum(path.read_bytes().count(b"\n") for path in KIT.glob("effectgate/**/*.py")), 14_000
        )
        self.assertLessEqual(max(Counter(name.rpartition(".")[0] for name in TOOL).values()), 15)

    def test_no_two_classes_share_a_name(self):
        names = Counter(n.name for name in TOOL for n in ast.walk(TREES[name]) if isinstance(n, ast.ClassDef))
        self.assertEqual([name for name, count in names.items() if count > 1], [])

    def test_each_folder_is_packaged(self):
        listed = re.findall(r'(?m)^    "(effectgate[\w.]*)",$', (KIT / "pyproject.toml").read_text())
        self.assertEqual(set(listed), {"effectgate.kit", *(name.rpartition(".")[0] for name in TOOL)})
