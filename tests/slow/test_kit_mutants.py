"""Every small mutant of transfer.py, judged by the script and by the tool."""

import ast
import copy

from tests.kit.mutants import SOURCE, MutantTest

TREE = ast.parse(SOURCE)
FLIPPED = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Is: ast.IsNot}
COMMIT = 'connection.execute("COMMIT")'


def after_the_commit(sql):
    return COMMIT, f"{COMMIT}; connection.execute({sql!r})"


def mutate(node):
    """Change this node in place, if there is a way."""
    if isinstance(node, (ast.Expr, ast.Return, ast.Assign)) and isinstance(node.value, ast.Call):
        node.value = ast.Constant(None)
    elif isinstance(node, ast.If):
        node.test = ast.UnaryOp(ast.Not(), node.test)
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in FLIPPED:
        node.ops[0] = FLIPPED[type(node.ops[0])]()
    elif isinstance(node, ast.Tuple) and isinstance(node.ctx, ast.Load) and len(node.elts) > 1:
        node.elts[:2] = node.elts[1::-1]
    else:
        return False
    return True


def mutants_of(function_index):
    for place in range(len(list(ast.walk(TREE.body[function_index])))):
        tree = copy.deepcopy(TREE)
        node = list(ast.walk(tree.body[function_index]))[place]
        if mutate(node):
            yield node.lineno, ast.unparse(tree)


class EveryMutantTest(MutantTest):
    def test_the_script_and_the_tool_judge_each_alike(self):
        seen = []
        for index, function in enumerate(TREE.body):
            if isinstance(function, ast.FunctionDef):
                is_version = function.name.startswith("transfer_")
                version = (
                    function.name.removeprefix("transfer_").replace("_", "-") if is_version else "corrected"
                )
                for line, source in mutants_of(index):
                    with self.subTest(line=line):
                        seen.append(self.judge_alike(source, version))
        self.assertGreater(len(seen), 50)
        self.assertEqual(set().union(*seen), {"wrong-response", "wrong-state", "left-open"})

    def test_they_judge_other_endings_and_extra_writes_alike(self):
        for (old, new), expected in [
            ((COMMIT, "connection.commit(); print('done'); connection.close()"), set()),
            ((COMMIT, "raise SystemExit(0)"), {"wrong-response"}),
            (('"transfer_id": transfer_id', '"transfer_id": transfer_id == 1'), {"wrong-response"}),
            (after_the_commit("UPDATE accounts SET balance_cents = 6250"), {"wrong-state"}),
            (after_the_commit("INSERT INTO transfers VALUES (9, 'bob', 'alice', 1)"), {"wrong-state"}),
            (after_the_commit("CREATE INDEX extra ON transfers (source_id)"), {"wrong-state"}),
            (after_the_commit("PRAGMA user_version = 1"), {"wrong-state"}),
        ]:
            with self.subTest(new):
                self.assertEqual(self.judge_alike(SOURCE.replace(old, new), "corrected"), expected)
