"""No report shows a secret: which values are one, how they are replaced, and that every report gets that."""

import io
import json
import random
import unittest
from types import SimpleNamespace
from urllib.parse import quote_plus

from effectgate.model.state import Part, shortened
from effectgate.redact.names import is_secret, may_have_one
from effectgate.redact.search import secrets_in
from effectgate.report.secrets import Hider
from tests.support import ProjectTest, findings
from tests.values import state

KEY = "dummy-0123456789"


class NamesTest(unittest.TestCase):
    def test_names_that_say_so(self):
        names = """
            password password1 new_passwd hashedPassword user[password] client_secret accessToken api_key
            apikey X-Api-Key HTTP_AUTHORIZATION Cookie sessionid session_key DB_PASS MYSQL_PWD STRIPE_KEY
            GH_TOKEN_PROD
        """
        self.assertEqual([name for name in names.split() if not (is_secret(name) and may_have_one(name))], [])

    def test_names_that_only_look_like_it(self):
        names = """
            key value sort_key passenger pass_rate compass secretary tokenizer token_type token_id
            password_set_at PASSWORD_FILE PWD OLDPWD cookie_flavour author session_id
        """
        self.assertEqual([name for name in names.split() if is_secret(name)], [])

    def test_a_table_speaks_for_its_key_and_not_for_its_other_columns(self):
        self.assertEqual([is_secret(name, "authtoken_token") for name in ("key", "owner")], [True, False])


class FindingThemTest(unittest.TestCase):
    def test_in_sql(self):
        for sql in (
            f"UPDATE t SET name = 'someone else', token='{KEY}' WHERE note = 'something long'",
            f"""SELECT 1 FROM tokens WHERE "tokens"."key" = '{KEY}'""",
            f"DELETE FROM t WHERE token IN ('short', '{KEY}')",
            f"""INSERT INTO "t" ("note", "api_key") VALUES ('it''s, (long) enough', '{KEY}')""",
            f"INSERT OR REPLACE INTO main.t VALUES (max(1, 2), NULL), ('something long', lower('{KEY}'))",
            f"INSERT INTO t (secret) VALUES (x'{KEY.encode().hex()}')",
            f"INSERT INTO t (secret) VALUES ('{KEY} ...",
            f"""INSERT INTO log VALUES ('{{"settings": {{"api_key": "{KEY}"}}}}')""",
        ):
            self.assertEqual(secrets_in(sql, {"t": ("note", "password")}), {KEY}, sql)

    def test_in_a_request_a_reply_and_a_command(self):
        for value in (
            {"user": {"name": "someone else", "passwords": [KEY]}},
            {"wsgi.input": io.BytesIO(f"user=someone+else&password={KEY}".encode())},
            f'--x\r\nContent-Disposition: form-data; name="password"\r\n\r\n{KEY}\r\n--x--'.encode(),
            f'<input type="hidden" name="csrf_token" value="{KEY}">',
            [(b"accept", b"application/json"), (b"x-api-key", KEY.encode())],
            {"location": f"/reset?next=/somewhere&token={KEY}"},
            {"DATABASE_URL": f"postgres://someone:{KEY}@localhost/db"},
            f"User(name='someone else', password='{KEY}')",
            ["pytest", "--api-key", KEY, "--rootdir", "somewhere/else"],
            f"login --user someone-else --token {KEY}",
            ["env", f"API_KEY={KEY}", "pytest"],
        ):
            self.assertEqual(secrets_in(value), {KEY}, value)
        self.assertIn(KEY, secrets_in({"Authorization": f"Bearer {KEY}"}))

    def test_in_a_row_by_its_column(self):
        rows = state(
            ("someone else", KEY), ("bob", "short"), ("eve", "2027-01-02 10:00:00"), part=Part(None, "u")
        )
        self.assertEqual(secrets_in(rows, {"u": ("name", "password")}), {KEY})

    def test_in_an_object_without_running_its_code(self):
        class Lazy(dict):
            __class__ = items = keys = __getattribute__ = property(lambda _: ran.append(True))

        ran, request = [], SimpleNamespace(user=SimpleNamespace(token=KEY), settings=Lazy(a=1))
        request.itself = request
        self.assertEqual(
            (secrets_in(request, objects=2), secrets_in(request, objects=1), ran), ({KEY}, set(), [])
        )

    def test_beside_a_huge_argument_which_is_not_searched_to_its_end(self):
        rows = [{"n": n} for n in range(1000)] + [{"token": "beyond-the-limit"}]
        self.assertEqual(secrets_in([rows, {"user": {"token": KEY}}], objects=1), {KEY})

    def test_source_code_and_a_stray_quote_give_none(self):
        self.assertEqual(secrets_in("    login(user, token=make_a_token())\ntoken: 'tis a long way"), set())


class HidingTest(unittest.TestCase):
    def test_each_gets_its_own_number_at_any_depth(self):
        value = {"a": [f"{KEY}!", (f"{KEY}-longer", 12345678)], KEY: KEY.encode(), "b": 912345678}
        hidden = Hider([KEY, f"{KEY}-longer", "12345678"], ()).value(value)
        expected = {"a": ["<secret 1>!", ("<secret 2>", "<secret 3>")], "<secret 1>": "<secret 1>"}
        self.assertEqual(hidden, expected | {"b": 912345678})

    def test_however_it_is_spelled_and_wherever_it_is_cut(self):
        chance = random.Random(22)
        spellings = (
            str,
            repr,
            json.dumps,
            quote_plus,
            lambda s: s.replace("'", "''"),
            lambda s: s.encode().hex(),
        )
        for _ in range(300):
            secret = "".join(chance.choices("QZ79'\"\\/+=é\n", k=chance.randrange(8, 60)))
            text = f"got {chance.choice(spellings)(secret)} here"
            self.assertRegex(Hider([secret], ()).text(text), r"""^got ['"]?<secret 1>['"]? here$""")
            if len(text) > 24 and "\n" not in text:
                cut = shortened(text, chance.randrange(17, len(text) - 6))
                self.assertRegex(Hider([secret], ()).text(cut), r"""^got ['"]?<secret 1> \.\.\.$""")

    def test_a_value_that_only_starts_like_one_or_is_in_a_name_stays(self):
        text = "dummy-01 test_wrong_password password"
        self.assertEqual(Hider([KEY, "wrong_password", "password"], ["test_wrong_password"]).text(text), text)


class ReportsTest(ProjectTest):
    environment = (("PAYMENTS_API_KEY", "from-the-environment-1"),)
    SETUP = "CREATE TABLE log (note); CREATE TABLE users (name, password)"

    def everything(self, status, *flags):
        text = self.run_cases("--junit", "junit.xml", *flags)
        self.assertEqual(text.returncode, status, text.stdout + text.stderr)
        junit = (self.folder / "junit.xml").read_text(encoding="utf-8")
        return [text.stdout + text.stderr, junit, self.run_cases("--json", *flags).stdout]

    def test_text_json_and_junit_hide_each_source_and_judging_does_not(self):
        code = """
            os.environ["LATE_TOKEN"] = "from-a-dotenv-file-2"
            def act(db, api_key):
                (stored,) = db.execute("SELECT password FROM users").fetchone()
                known = [os.environ["PAYMENTS_API_KEY"], os.environ["LATE_TOKEN"], api_key, stored]
                print(*known)
                with db: db.execute("INSERT INTO log VALUES (?)", [" ".join(known)])
                db.execute("INSERT INTO users VALUES ('bob', ?)", ["from-a-rollback-" + "5" * 3000])
                db.rollback()
                raise KeyError("x" * 985 + api_key)
        """
        case = {"id": "one", "request": {"api_key": "from-the-request-3"}}
        setup = [self.SETUP, "INSERT INTO users VALUES ('ann', 'from-' || 'a-column-4')"]
        self.project(code, setup=setup, cases=[case])
        for report in self.everything(1, "--only", "one/clean"):
            self.assertNotIn("from-", report)
            self.assertRegex(report, r"secret \d&?\w*;?>? (<|&lt;)secret \d")

    def test_a_changed_password_is_still_judged_and_shown_as_changed(self):
        code = """def act(db): db.executescript("UPDATE users SET password = 'second-value'")"""
        setup = ["CREATE TABLE users (id PRIMARY KEY, password); INSERT INTO users VALUES (1, 'first-value')"]
        self.project(code, setup=setup, cases=[{"id": "one"}, {"id": "no", "kind": "negative"}])
        self.assertRegex(
            self.run_cases("--gate=effects").stdout, r"password '<secret (\d)>' -> '<secret (?!\1)"
        )

    def test_an_error_hides_them_too(self):
        self.project(
            "os.environ['LATE_TOKEN'] = key = 'from-' + 'a-dotenv-file'\nprint(key); raise KeyError(key)"
        )
        text, junit, _ = self.everything(2)
        self.assertEqual([report.count("secret 1") for report in (text, junit)], [3, 4])

    def test_so_does_one_that_a_request_or_a_row_of_befores_brings_about(self):
        code = """
            def prepare(path):
                sqlite3.connect(path).executescript("INSERT INTO users VALUES ('ann', 'from-' || 'a-login')")
            def act(db, token): print(token, *db.execute("SELECT * FROM users")); os.system("exit")
        """
        case = {"id": "one", "request": {"token": "from-the-request"}}
        self.project(code, setup=[self.SETUP], before="app.py:prepare", receives="connection", cases=[case])
        self.assertIn("<secret 1> ('ann', '<secret 2>')", self.run_cases().stderr)

    def test_a_case_that_is_named_like_its_password_can_be_replayed(self):
        case = {"id": "wrong-password", "request": {"password": "wrong-password"}}
        self.project("def act(db, password): pass", cases=[case])
        self.assertEqual(findings(self.report(1, gate="effects"))[0]["trial"], "wrong-password/clean")
