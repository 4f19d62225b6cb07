"""Reading a suite: the forms that work, and one clear line for each mistake."""

import copy
import json
import random
import sqlite3
import unittest
from unittest import mock

from effectgate.model.errors import CannotRun
from effectgate.model.faults import KINDS
from effectgate.model.trial import Clean, Faulted, Raced, Schedule
from effectgate.suite import name_checks
from effectgate.suite.fields import MAX_BYTES
from effectgate.suite.reader import load
from effectgate.suite.sql_script import split
from tests.support import ATOMIC, KIT, SCHEMA, ProjectTest, rows


def one(**keys):
    return {"cases": [{"id": "one"}, {"id": "two"} | keys]}


class MistakeTest(ProjectTest):
    def refusal(self):
        with self.assertRaises(CannotRun) as caught:
            load(str(self.folder / "suite.json"), None)
        return str(caught.exception)

    def test_mistakes_that_the_reader_sees(self):
        for keys, words in [
            ({"volatil": []}, "did you mean 'volatile'"),
            ({"format": 2, "novelty": 1}, "format 2 is newer"),
            ({"format": True}, "format: must be"),
            ({"cases": []}, "no positive case"),
            ({"cases": [{"id": "a", "raises": "X"}]}, "no positive case"),
            ({"cases": [{}]}, "cases[0]: the key 'id' is missing"),
            (one(id="one"), "'one' is repeated"),
            (one(reponse=1), "did you mean 'response'"),
            (one(request=[1]), "cases[1].request: must be an object"),
            (one(raises="X", response=1), "both"),
            (one(raises="X", kind="positive"), "make it negative"),
            (one(request={"a": 1}, seam={"a": 1}), "'a' is in both"),
            (one(state={"stock": ["tea"]}), "state.stock[0]: must be an array"),
            (one(state={"stock": [[True]]}), "1 or 0"),
            (one(state={"stock": [[{"hex": "f"}]]}), "hex digits"),
            (one(state={"stock": []}) | {"ignore": ["stock"]}, "also under"),
            ({"implementation": "app.py"}, "FILE.py:FUNCTION"),
            ({"implementation": "ap.py:act"}, "no file 'ap.py'"),
            ({"setup": "schema.sql"}, "no file 'schema.sql'"),
            ({"setup": "app.py"}, "FILE.py:FUNCTION or a SQLite database"),
            ({"setup": "CREATE TABLE t (x)"}, "a list of SQL statements"),
            ({"setup": ["schema.sql", "seed.sql"]}, "setup[0]: 'schema.sql' names a file"),
            ({"setup": ["SELECT 1", "app.py:create"]}, 'write "setup": "app.py:create"'),
            ({"setup": ["suite.json"]}, "names a file"),
            ({"setup": [".read schema.sql"]}, "setup[0]: .read is a command of the sqlite3 shell"),
            ({"database": "../real.db"}, "bare file name"),
            ({"receives": "conn"}, '"connection" or "path"'),
            ({"receives": "path", "connection": {}}, "has no effect"),
            ({"connection": {"isolation_level": "None"}}, "must be null"),
            ({"connection": {"pragmas": {"foreign_key": 1}}}, "did you mean 'foreign_keys'"),
            ({"connection": {"pragmas": {"journal_mode": "wall"}}}, '"WAL"'),
            ({"success": {}}, "success: must be"),
            ({"success": "ok"}, "or FILE.py:FUNCTION"),
            ({"volatile": "stock.sku"}, "must be an array"),
            ({"allow": ["net"]}, '"network"'),
            ({"known": [{"case": "x", "verdict": "torn", "reason": "r"}]}, "no case 'x'"),
            ({"known": [{"case": "one", "verdict": "torn", "kept": []}]}, "'missing' is missing"),
            ({"known": [{"case": "one", "verdict": "torn", "claims": "failure"}]}, 'must be "success"'),
        ]:
            with self.subTest(keys):
                self.project(ATOMIC, **keys)
                self.assertIn(words, self.refusal())

    def test_text_that_is_no_suite(self):
        for data, words in [
            (b"", "line 1"),
            (b'{\n"cases": [],\n}', "trailing commas"),
            (b'{"cases": [], "cases": []}', "'cases' is repeated"),
            (b'{"cases": NaN}', "NaN is not JSON"),
            (b'{\n"setup": "caf\xe9"}', "line 2 is not valid utf-8"),
            (b"[" * 101 + b"]" * 101, "nested more than 100"),
            (b"[" * 100_000, "nested more than 100"),
            (b" " * (MAX_BYTES + 1), "64 MiB"),
        ]:
            with self.subTest(words):
                (self.folder / "suite.json").write_bytes(data)
                self.assertIn(words, self.refusal())

    def test_mistakes_that_only_a_run_shows(self):
        for keys, words in [
            ({"volatile": ["orders.not"]}, "did you mean 'orders.note'"),
            ({"ignore": ["order"]}, "did you mean 'orders'"),
            ({"start": {"stok": []}}, "did you mean 'stock'"),
            (one(state={"stok": []}), "did you mean 'stock'"),
            (one(state={"stock": [["tea"]]}), "sku, quantity"),
            (one(request={"sku": 1}, raises="Exception"), "unexpected keyword argument 'sku'"),
            ({"receives": "nothing"}, '"receives"'),
            ({"implementation": "app.py:akt"}, "defines: both, save, act"),
            ({"implementation": "nowhere:act"}, "No module named 'nowhere'"),
            ({"setup": [*SCHEMA, "INSERT INTO none VALUES (1)"]}, "setup[3]: setup failed"),
            ({"setup": ["BEGIN", *SCHEMA]}, "add a COMMIT"),
            ({"setup": "app.py:both"}, "setup failed"),
            ({"connection": "app.py:both"}, "connecting failed"),
        ]:
            with self.subTest(keys):
                self.project(ATOMIC, **keys)
                self.assert_refused(self.run_cases(), words)

    def test_mistakes_on_the_command_line(self):
        self.project(ATOMIC)
        for arguments, words in [
            ("--cases negative", "nothing to check"),
            ("--cases on", "did you mean 'one'"),
            ("--jobs 0", "1 or more"),
            ("--timeout nan", "above 0"),
            ("--gate effect", "effects"),
            ("--implementation fixed", "corrected"),
            ("--only one", "no trial"),
            ("--only two/clean", "no trial"),
            ("--only %FF/clean", "no trial"),
            ("--only one/kill/0", "no trial"),
            ("--only one/kill-held/1", "no fault"),
            ("--only one/eror/1", "no fault"),
            ("--only one/kill/99", "runs 4"),
            ("--only one/error/4", "no error is aimed at COMMIT"),
            ("--only one/race/one/C", "no schedule"),
            ("--keep .", "not an empty folder"),
            ("--junit suite.json", "no JUnit report"),
            ("--suite nothing.json", "cannot be read"),
        ]:
            with self.subTest(arguments):
                self.assert_refused(self.run_cases(*arguments.split()), words)

    def test_an_exception_that_points_to_the_suite_gets_a_hint(self):
        for code, receives, words in [
            ("def act(path): sqlite3.connect(path)", "connection", '"receives": "path"'),
            ("def act(db): db.execute(TAKE)", "path", 'remove "receives"'),
            ("def act(): both(sqlite3.connect('shop.db'))", "nothing", '"database"'),
        ]:
            self.assertIn(words, self.assert_finds("wrong-response", code, receives=receives)["hint"])

    def test_a_table_that_only_another_case_creates_is_no_typo(self):
        code = "def act(db, sql): db.executescript(sql)"
        cases = [
            {"id": "one", "request": {"sql": "DELETE FROM stock"}},
            {"id": "two", "request": {"sql": "CREATE TABLE later (at)"}},
        ]
        self.project(code, cases=cases, volatile=["later.at"])
        self.assertEqual(self.report(0, "--cases", "one", gate="effects")["passed"], 1)

    def test_a_seeded_fuzz_gets_a_suite_or_a_refusal(self):
        generator = random.Random(1)
        base = json.loads((KIT / "cases.json").read_bytes()) | {
            "implementation": "corrected",
            "database": "a.db",
            "receives": "connection",
            "volatile": ["a.b"],
            "ignore": ["log"],
            "allow": ["files"],
            "known": [
                {"case": "zero-amount", "verdict": "torn", "kept": ["a"], "missing": [], "claims": "success"}
            ],
        }
        junk = [None, True, -1, 1.5, 10**30, "", "\0", "\ud800", "a:b", "x" * 5000, ".", "..:f"]
        junk += [[], [[]], [None], ["\0"], {}, {"hex": 1}, {"": {}}, "\0.py:f", "a.sql"]
        refused = 0
        for _ in range(1500):
            parent = document = copy.deepcopy(base)
            while True:
                key = generator.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
                if not parent[key] or not isinstance(parent[key], (dict, list)) or generator.random() < 0.3:
                    break
                parent = parent[key]
            parent[key] = generator.choice(junk)
            data = bytearray(json.dumps(document).encode())
            if generator.random() < 0.2:
                data[generator.randrange(len(data))] = generator.randrange(256)
            (self.folder / "suite.json").write_bytes(data)
            try:
                load(str(self.folder / "suite.json"), None)
            except CannotRun:
                refused += 1
        self.assertTrue(1000 < refused < 1500, refused)


class TrialNameTest(unittest.TestCase):
    def test_a_name_reads_back_as_itself(self):
        for case in ("a", "clean", "race", "a/b", "%2F", "é \n\0", "\ud800"):
            made = [Clean(case), Raced(case, case + "!", Schedule(1, (2, 30)))]
            made += [Faulted(case, kind, kind.can_be_held, 12) for kind in KINDS]
            self.assertEqual([name_checks.trial_named(str(name)) for name in made], made)

    def test_the_spelling_that_users_have_stored(self):
        for text in ("a%2Fb%25%0A é/clean", "a/lock-reader-held/3", "a/error/1", "a/race/b/B.1.7"):
            self.assertEqual(str(name_checks.trial_named(text)), text)


class SavedFileTest(ProjectTest):
    def test_files_as_windows_editors_save_them(self):
        sql = "-- a; comment\nCREATE TABLE t (x);\nINSERT INTO t VALUES ('é;\nb')"
        code = "def act(db): db.executescript('DELETE FROM t')"
        self.project(code, setup="schema.sql", start={"t": [["é;\nb"]]})
        text = json.dumps(json.loads((self.folder / "suite.json").read_bytes()), indent=1, ensure_ascii=False)
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            for name, content in (("schema.sql", sql), ("suite.json", text)):
                (self.folder / name).write_bytes(content.replace("\n", "\r\n").encode(encoding))
            self.assertEqual(self.report(0, gate="effects")["passed"], 1)

    def test_an_error_in_a_sql_file_names_its_line(self):
        trigger = "CREATE TRIGGER g AFTER INSERT ON t BEGIN\n SELECT 1;\nEND;"
        self.write("schema.sql", f"CREATE TABLE t (x);\n{trigger}\n\n-- why\nINSRT INTO t VALUES (1);")
        self.project(ATOMIC, setup="schema.sql")
        self.assert_refused(self.run_cases(), "schema.sql: line 7", "INSRT")

    def test_a_dot_command_is_named(self):
        self.write("schema.sql", "SELECT\n.5;\n-- for reading\n.headers on\nCREATE TABLE t (x);")
        self.project(ATOMIC, setup="schema.sql")
        self.assert_refused(
            self.run_cases(), "schema.sql: line 4: .headers is a command of the sqlite3 shell"
        )

    def test_what_the_shell_prints_for_a_schema(self):
        made = """
            CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, s UNIQUE);
            CREATE VIRTUAL TABLE words USING fts5(s);
            CREATE TABLE "titles_content" (s);
            CREATE VIRTUAL TABLE titles USING fts5(s, content=titles_content);
            ANALYZE;
        """
        code = """
            def act(db):
                db.executescript("INSERT INTO t (s) VALUES (1); INSERT INTO words VALUES ('a')")
                return sorted(name for (name,) in db.execute("SELECT name FROM sqlite_master"))
        """
        # VACUUM lists a virtual table after its own tables. Older shells add IF NOT EXISTS.
        for n, (last, spelling) in enumerate([("", "TABLE '"), ("VACUUM", "TABLE IF NOT EXISTS '")]):
            source = sqlite3.connect(self.root / f"{n}.db")
            source.executescript(made + last)
            source.close()
            schema = rows(self.root / f"{n}.db", "SELECT name, sql FROM sqlite_master")
            printed = "".join(f"{sql};\n" for _, sql in schema if sql).replace("TABLE '", spelling)
            self.assertIn("CREATE TABLE sqlite_sequence(name,seq);", printed)
            self.write("schema.sql", printed)
            names = sorted(name for name, _ in schema if not name.startswith("sqlite_stat"))
            self.assert_passes(code, "effects", setup="schema.sql", cases=[{"id": "a", "response": names}])


class SplitTest(unittest.TestCase):
    def test_sqlite_reads_each_character_once(self):
        values = ",".join(["('fish &amp; chips')"] * 16_000)
        trigger = "CREATE TRIGGER g AFTER INSERT ON t BEGIN " + "UPDATE t SET s = 1 WHERE s IS NULL; " * 5000
        for text in (f"INSERT INTO t VALUES {values};", trigger + "END;", trigger, f"[{values};"):
            with mock.patch("sqlite3.complete_statement", wraps=sqlite3.complete_statement) as asked:
                self.assertEqual([sql for _, sql in split(text) if sql], [text.lstrip()])
            self.assertLess(sum(len(call.args[0]) for call in asked.call_args_list), 2 * len(text))

    def test_a_statement_ends_where_sqlite_says_so(self):
        pieces = [*";;;'\"`[]\n-*/", "--", "/*", "*/", " END", " CREATE TRIGGER ", " EXPLAIN ", "x"]
        generator = random.Random(1)
        for _ in range(3000):
            text, start, ends = "".join(generator.choices(pieces, k=14)), 0, []
            for end in range(1, len(text) + 1):
                if text[end - 1] == ";" and sqlite3.complete_statement(text[start:end]):
                    ends.append(text[start:end])
                    start = end
            found = [sql for _, sql in split(text)]
            self.assertEqual(len(found), len(ends) + 1, text)
            self.assertTrue(all(map(str.endswith, [*ends, text], found)), text)
