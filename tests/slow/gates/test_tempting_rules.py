"""Each program here has a bug that a tempting short cut would lose. The test is named for that short cut."""

from tests.support import SCHEMA, ProjectTest, findings, needs_libraries
from tests.watching import UNITTEST, WatchTest, answers, can_watch

WITH_AUDIT = [*SCHEMA, "CREATE TABLE audit (what)"]
DJANGO = """
import django
from django.conf import settings
settings.configure(
    ROOT_URLCONF=__name__, SECRET_KEY="x", ALLOWED_HOSTS=["*"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()
from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.db import transaction
from django.http import HttpResponse
from django.test import TestCase
from django.urls import path
call_command("migrate", verbosity=0)
def view(request):
    if request.POST: %s
    return HttpResponse()
urlpatterns = [path("", view)]
class Test(TestCase):
    def test_it(self): [self.client.post("/", form) for form in ({}, {}, {}, {"go": 1})]
"""


class InASuiteTest(ProjectTest):
    def test_no_faults_before_the_first_write(self):
        code = """
            def act(db):
                try: is_done = db.execute("SELECT * FROM orders").fetchall()
                except sqlite3.Error: is_done = True
                if not is_done: both(db)
        """
        self.assert_finds("lost", code)

    def test_no_faults_in_the_middle_of_a_loop(self):
        code = """
            from contextlib import suppress
            def act(db):
                with db:
                    for n in range(5):
                        with suppress(*[sqlite3.Error] * (n == 2)): db.execute(NOTE)
        """
        self.assert_finds("torn", code)

    def test_one_trial_for_the_statements_in_one_try(self):
        code = """
            def act(db):
                is_optional = False
                try:
                    db.execute(TAKE)
                    is_optional = True; db.execute("INSERT INTO audit VALUES (1)"); is_optional = False
                    db.execute(NOTE); db.commit()
                except sqlite3.Error:
                    if not is_optional: db.rollback(); raise
                    db.commit()
        """
        self.assert_finds("torn", code, setup=WITH_AUDIT)

    def test_only_kills(self):
        code = "def act(db):\n try: db.execute(TAKE); db.execute(NOTE)\n finally: db.commit()"
        self.assertNotIn("kill", self.assert_finds("torn", code)["faults"])

    def test_only_locks(self):
        code = """
            def act(db):
                with db:
                    db.execute(TAKE)
                    try: db.execute(NOTE)
                    except sqlite3.OperationalError as error:
                        if "locked" in str(error): raise
        """
        self.assertNotIn("lock", self.assert_finds("torn", code)["faults"])

    def test_only_injected_errors(self):
        code = """
            def act(db):
                for is_last in (False, False, True):
                    try: db.execute(TAKE); db.execute(NOTE); return db.commit()
                    except sqlite3.OperationalError as error:
                        if is_last or "locked" not in str(error): db.rollback(); raise
        """
        self.assertEqual(self.assert_finds("torn", code)["faults"], ["lock"])

    def test_a_kill_leaves_the_last_commit(self):
        code = """
            def act(db):
                with db:
                    db.execute(TAKE)
                    for n in range(8): db.execute("INSERT INTO orders (note) VALUES (?)", [str(n) * 9000])
        """
        self.assert_passes(code, connection={"pragmas": {"cache_size": 5}})
        self.project(code, connection={"pragmas": {"journal_mode": "MEMORY", "cache_size": 5}})
        self.assertIn("kill", {fault for each in findings(self.report(1)) for fault in each["faults"]})

    def test_one_lock_stands_for_a_reader_even_if_the_cache_spills(self):
        code = """
            def act(db):
                try: db.execute("INSERT INTO orders (note) VALUES (zeroblob(200000))"); db.execute(TAKE)
                except sqlite3.Error: db.rollback(); raise
                try: db.commit()
                except sqlite3.Error as error:
                    db.rollback()
                    if "locked" not in str(error): raise
        """
        finding = self.assert_finds("lost", code, connection={"pragmas": {"cache_size": 1}})
        self.assertEqual(self.report(1, "--only", finding["trial"])["failed"], 1)

    def test_a_held_fault_stands_for_a_brief_one_even_if_it_fails_more(self):
        code = """
            def act(db):
                try: both(db)
                except sqlite3.Error as error:
                    if "locked" not in str(error): raise
                    db.execute("SELECT * FROM stock").fetchall()
        """
        self.assert_finds("lost", code, connection={"isolation_level": "EXCLUSIVE"})


@can_watch
class UnderWatchTest(WatchTest):
    def test_no_faults_after_the_first_tear(self):
        code = """
        def act(db):
            save(db, "began") or 1 / 0
            try: db.execute(TAKE); db.execute(NOTE)
            finally: db.commit()  # second
        """
        lines = [
            finding["committed"][-1]["at"][0] for finding in findings(self.watch_act(1, code, "act(db)"))
        ]
        self.assertIn(self.line_of("# second"), lines)

    def test_no_faults_on_lines_that_an_earlier_call_has_swept(self):
        code = """
        def act(db, is_quiet):
            try:
                with db: db.executemany("INSERT INTO orders (note) VALUES (?)", [[1]] * (1 + is_quiet))
            except sqlite3.Error:
                if not is_quiet: raise
        """
        report = self.watch_act(1, code, "act(db, False); act(db, True)")
        self.assertEqual(answers(report), {"act": "passed", "act #2": "lost"})

    def test_a_block_that_let_an_error_by_in_one_call_does_so_in_all(self):
        code = """
        def run(db, sql, is_optional=False):
            try: db.execute(sql)
            except sqlite3.Error:
                if not is_optional: raise
        def strict(db): run(db, TAKE), run(db, NOTE)
        def lenient(db): run(db, TAKE), run(db, NOTE, is_optional=True)
        def act(db, view):
            with db: view(db)
        """
        report = self.watch_act(1, code, "act(db, strict); act(db, lenient)")
        self.assertEqual(answers(report), {"act": "passed", "act #2": "lost torn"})

    def test_a_real_call_with_the_same_statements_needs_no_trial(self):
        code = """
        def act(db, quantity):
            with db: db.execute("UPDATE stock SET quantity = ?", [quantity])
            with db: db.execute(NOTE)
        """
        report = self.watch_act(1, code, "act(db, 10); act(db, 11)")
        self.assertEqual(answers(report), {"act": "passed", "act #2": "torn"})

    def test_the_tests_go_on_during_the_sweep(self):
        code = "def act(db, path):\n for line in open(path): save(db, line) or 1 / 0"
        script = "open('in.txt', 'w').write('a\\nb'); act(db, 'in.txt'); os.remove('in.txt')"
        self.assertEqual(answers(self.watch_act(1, code, script)), {"act": "torn"})

    def in_django(self, view):
        self.write("test_it.py", DJANGO % view)
        return self.watch(1, command=UNITTEST)

    @needs_libraries
    def test_a_real_call_that_writes_nothing_needs_no_trial(self):
        view = "transaction.on_commit(lambda: [Group.objects.create(name=name) for name in 'ab'])"
        self.assertEqual(answers(self.in_django(view)), {"POST / #4": "torn"})

    @needs_libraries
    def test_any_token_is_as_good_as_another(self):
        view = "user = User.objects.create_user('ann', password='first'); user.set_password('b'); user.save()"
        (finding,) = findings(self.in_django(view))
        self.assertEqual((finding["verdict"], list(finding["missing"])), ("torn", ["auth_user"]))
