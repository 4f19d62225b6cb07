"""`effectgate watch` with the real Django, Flask, Starlette, click and SQLAlchemy."""

import sys
import textwrap

from tests.support import TORN, doubts, findings, needs_libraries
from tests.watching import PYTEST, SCRIPT, WatchTest, answers, can_watch

SETTINGS = """
SECRET_KEY, ROOT_URLCONF, DEFAULT_AUTO_FIELD = "x", "shop.views", "django.db.models.AutoField"
INSTALLED_APPS = ["shop", "django.contrib.sessions"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "production.db", %s}}
"""
DATABASES = {
    "memory": "",
    "file": '"TEST": {"NAME": "test.db"}',
    "WAL": '"TEST": {"NAME": "test.db"}, "OPTIONS": {"init_command": "PRAGMA journal_mode = WAL"}',
}
MODELS = """
from django.db import models
class Place(models.Model):
    name = models.TextField()
class Cafe(Place):
    seats = models.IntegerField(default=4)
class Review(models.Model):
    place = models.ForeignKey(Place, models.CASCADE)
"""
VIEWS = """
from django.contrib import messages
from django.db import DatabaseError, transaction
from django.http import HttpResponse, HttpResponseRedirect
from django.urls import path
from shop.models import Cafe, Place, Review

def add(): return Place.objects.create(name="new")
def cascade(request): Place.objects.all().delete()
def multi_table(request): Cafe.objects.create(name="new")
def bulk(request): Place.objects.bulk_create([Place(name=str(n)) for n in range(3)], batch_size=1)
def atomic(request):
    with transaction.atomic(): Review.objects.create(place=add())
def session(request): add(); request.session["seen"] = True
def two_steps(request): Review.objects.create(place=add())
def on_commit(request):
    with transaction.atomic():
        place = add()
        transaction.on_commit(lambda: Review.objects.create(place=place))
def tells(request):
    try: add(); messages.success(request, "saved")
    except DatabaseError: messages.error(request, "try again")
    return HttpResponseRedirect("/")
def swallows(request):
    try: add()
    except DatabaseError: pass

VIEWS = cascade, multi_table, bulk, atomic, session, two_steps, on_commit, tells, swallows
urlpatterns = [path(v.__name__, lambda request, v=v: v(request) or HttpResponse("done")) for v in VIEWS]
"""
ANSWERS = dict.fromkeys(("cascade", "multi_table", "bulk", "atomic", "session", "tells"), "passed")
ANSWERS |= {"two_steps": "torn", "on_commit": "torn", "swallows": "lost"}
TESTS = """
from django import test
from django.db import connection, transaction
from shop.models import Place, Review
class Shop(test.%s):
    def setUp(self):
        Review.objects.create(place=Place.objects.create(name="old"))
"""
MANAGE = (sys.executable, "manage.py", "test")


@can_watch
@needs_libraries
class DjangoTest(WatchTest):
    def site(self, tests, database="", base="TestCase"):
        self.env["DJANGO_SETTINGS_MODULE"] = "settings"
        self.write("manage.py", "from django.core import management\nmanagement.execute_from_command_line()")
        self.write("settings.py", SETTINGS % database)
        for name, text in {
            "__init__": "",
            "models": MODELS,
            "views": VIEWS,
            "tests": TESTS % base + tests,
        }.items():
            self.write(f"shop/{name}.py", text)

    def test_known_answers(self):
        tests = "".join(
            f"    def test_{name}(self): self.assertLess(self.client.post('/{name}').status_code, 400)\n"
            for name in ANSWERS
        )
        runs = [(database, "TestCase") for database in DATABASES] + [("memory", "TransactionTestCase")]
        for database, base in runs:
            with self.subTest(database=database, base=base):
                self.site(tests, DATABASES[database], base)
                report = self.watch(1, command=MANAGE)
                self.assertEqual(answers(report), {f"POST /{name}": ANSWERS[name] for name in ANSWERS})
                self.assertEqual(report["ignored"], ["django_session"])
                self.assertFalse((self.folder / "production.db").exists())
        case = next(case for case in report["cases"] if "on_commit" in case["id"])
        self.assertEqual(case["test"], "shop.tests.Shop.test_on_commit")
        self.assertIn("1 call: 1 swept", self.execute(case["command"]).stdout)

    def test_the_async_client_and_parallel_processes(self):
        tests = """
    async def test_awaited(self): await self.async_client.post("/two_steps")
class Other(test.TestCase):
    def test_plain(self): self.client.post("/atomic")
"""
        self.site(tests)
        report = self.watch(1, command=[*MANAGE, "--parallel", "2"])
        self.assertEqual(answers(report), {"POST /two_steps": "torn", "POST /atomic": "passed"})

    def test_a_transaction_that_is_not_test_cases_own_is_inconclusive(self):
        for block in (
            "with transaction.atomic():",
            "del connection.atomic_blocks[0]._from_testcase\n        if 1:",
        ):
            with self.subTest(block):
                after = "connection.atomic_blocks[0]._from_testcase = True"
                self.site(
                    f"    def test(self):\n        {block} self.client.post('/cascade')\n        {after}"
                )
                self.assertEqual(self.watch(3, command=MANAGE)["watch"]["causes"], {"fixture": 1})


@can_watch
@needs_libraries
class EntrancesTest(WatchTest):
    def test_each_request_of_flasks_client(self):
        code = """
        import flask
        site = flask.Flask(__name__)
        site.secret_key = "x"
        @site.post("/torn")
        def torn(): act(sqlite3.connect("real.db")); return "done"
        @site.post("/first")
        def first():
            flask.flash(*["saved"] if save(sqlite3.connect("real.db")) else ["try again", "error"])
            return flask.redirect("/second")
        @site.get("/second")
        def second(): both(sqlite3.connect("real.db")); return "done"
        """
        script = """
        with site.test_client() as client:
            client.post("/torn")
            assert client.post("/first", follow_redirects=True).text == "done"
            assert flask.get_flashed_messages() == ["saved"] and count(db) == 3
        """
        self.app(TORN + textwrap.dedent(code), script)
        self.assertEqual(
            answers(self.watch(1)), {"POST /torn": "torn", "POST /first": "passed", "GET /second": "passed"}
        )

    def test_starlette_with_a_lifespan_and_aiosqlite(self):
        code = """
        import aiosqlite, contextlib
        from starlette.applications import Starlette
        from starlette.responses import JSONResponse
        from starlette.routing import Route
        @contextlib.asynccontextmanager
        async def lifespan(_):
            async with aiosqlite.connect(sys.argv[1]) as db:
                await db.executescript("CREATE TABLE IF NOT EXISTS t (x)")
                yield {"db": db}
        async def add(request):
            db = request.state.db
            try:
                for _ in range(2):
                    await db.execute("INSERT INTO t VALUES (1)")
                    if request.url.path == "/torn": await db.commit()  # early
                await db.commit()
            finally:
                await db.rollback()
            return JSONResponse({"ok": True})
        site = Starlette(routes=[Route("/{name}", add, methods=["POST"])], lifespan=lifespan)
        """
        script = """
        from starlette.testclient import TestClient
        with TestClient(site) as client:
            assert client.post("/atomic").json() == client.post("/torn").json() == {"ok": True}
        """
        self.app(code, script)
        for database in ("other.db", ":memory:"):
            with self.subTest(database):
                report = self.watch(1, command=[sys.executable, "script.py", database])
                self.assertEqual(answers(report), {"POST /atomic": "passed", "POST /torn": "torn"})
                self.assertEqual(findings(report)[0]["committed_at"], self.line_of("# early"))

    def test_a_connection_that_belongs_to_the_lifespans_thread(self):
        code = """
        import contextlib, fastapi
        @contextlib.asynccontextmanager
        async def lifespan(site):
            with contextlib.closing(opened(":memory:")) as site.state.db: yield
        site = fastapi.FastAPI(lifespan=lifespan)
        @site.post("/")
        async def buy(): act(site.state.db)
        """
        script = (
            "from fastapi.testclient import TestClient\nwith TestClient(site) as client: client.post('/')"
        )
        self.app(TORN + textwrap.dedent(code), script)
        self.assertEqual(answers(self.watch(1)), {"POST /": "torn"})

    def test_a_lifespans_worker_is_no_pass_and_its_own_writes_are_no_doubt(self):
        code = """
        import aiosqlite, asyncio, contextlib, fastapi
        jobs = []
        def buy(): both(sqlite3.connect("real.db"))
        async def note():
            async with aiosqlite.connect("real.db") as db: await db.execute(NOTE), await db.commit()
        async def worker():
            while not jobs: await asyncio.sleep(0.01)
            if jobs[0] == "later": await note()
        @contextlib.asynccontextmanager
        async def lifespan(site):
            task = asyncio.create_task(worker()); yield; await task; await note()
        site = fastapi.FastAPI(lifespan=lifespan)
        @site.post("/{how}")
        async def post(how):
            if how == "task": await asyncio.create_task(note())
            else: await asyncio.get_running_loop().run_in_executor(None, buy)
            jobs.append(how)
        """
        script = "from fastapi.testclient import TestClient\n"
        script += "with TestClient(site) as client: [client.post('/' + how) for how in sys.argv[1:]]"
        self.app(code, script)
        self.watch(0, command=[*SCRIPT, "pool", "pool", "task"])
        report = self.watch(3, command=[*SCRIPT, "later"])
        self.assertEqual(answers(report), {"POST /later": "passed", "app:worker": "inconclusive"})

    def test_httpx_on_an_asgi_application(self):
        code = """
        import asyncio, fastapi, httpx
        site = fastapi.FastAPI()
        @site.post("/")
        def buy(): act(sqlite3.connect("real.db"))
        """
        script = "asyncio.run(httpx.AsyncClient(transport=httpx.ASGITransport(site)).post('http://test/'))"
        self.app(TORN + textwrap.dedent(code), script)
        self.assertEqual(answers(self.watch(1)), {"POST /": "torn"})

    def test_clicks_runner(self):
        code = """
        import click
        @click.group()
        def cli(): pass
        @cli.command()
        def atomic(): both(sqlite3.connect("real.db")); click.echo(click.prompt("name"))
        @cli.command()
        def torn(): act(sqlite3.connect("real.db"))
        """
        script = """
        from click.testing import CliRunner
        assert CliRunner().invoke(cli, ["atomic"], input="ann").output.count("ann") == 2
        assert CliRunner().invoke(cli, "torn").exit_code == 0
        """
        self.app(TORN + textwrap.dedent(code), script)
        self.assertEqual(answers(self.watch(1)), {"atomic": "passed", "torn": "torn"})

    def test_typers_runner(self):
        code = """
        import typer.testing
        cli = typer.Typer()
        @cli.command()
        def only(): act(sqlite3.connect("real.db"))
        """
        self.app(TORN + textwrap.dedent(code), "assert typer.testing.CliRunner().invoke(cli).exit_code == 0")
        (finding,) = findings(self.watch(1))
        self.assertEqual(finding["reply"]["returned"]["exit_code"], 1)


@can_watch
@needs_libraries
class SqlAlchemyFixturesTest(WatchTest):
    TESTS = """
    import app, pytest, sqlalchemy as sa
    from sqlalchemy.orm import Session
    @pytest.fixture
    def session():
        app.opened().close()
        engine = sa.create_engine("sqlite:///real.db", connect_args={"isolation_level": None})
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        with engine.connect() as connection, connection.begin() as outer:
            yield Session(connection, join_transaction_mode=%r)
            outer.rollback()
    def test_atomic(session): app.atomic(session)
    def test_torn(session): app.torn(session)
    def test_begun(session): session.execute(sa.text(app.NOTE)); app.begun(session)
    def test_again(session): app.again(session)
    """
    CODE = """
    from sqlalchemy import text
    def atomic(session): session.execute(text(TAKE)); session.execute(text(NOTE)); session.commit()
    def torn(session): session.execute(text(TAKE)); session.commit(); atomic(session)
    def begun(session): torn(session)
    def again(session): session.execute(text(TAKE)); session.rollback(); atomic(session)
    """
    FLAGS = tuple(f"--function=app:{name}" for name in ("atomic", "torn", "begun", "again"))

    def test_savepoints_are_judged_as_commits(self):
        self.app(self.CODE)
        self.write("test_it.py", self.TESTS % "create_savepoint")
        report = self.watch(1, *self.FLAGS, command=PYTEST)
        self.assertEqual(
            answers(report), {"atomic": "passed", "torn": "torn", "begun": "torn", "again": "passed"}
        )

    def test_rollback_only_hides_them(self):
        self.app(self.CODE)
        self.write("test_it.py", self.TESTS % "rollback_only")
        report = self.watch(3, *self.FLAGS, command=[*PYTEST, "-k", "not again"])
        self.assertEqual(report["watch"]["causes"], {"fixture": 3}, doubts(report))


@can_watch
@needs_libraries
class AnyFrameworkTest(WatchTest):
    FLASK = """
    import flask
    web = flask.Flask(__name__)
    @web.post("/")
    def view():
        given = flask.request.get_json(silent=True) or flask.request.form
        save(db := sqlite3.connect("real.db"), f"{given['password']} {flask.request.headers['X-Api-Key']}")
        return str(both(db))
    """
    STARLETTE = """
    import fastapi, fastapi.testclient
    web = fastapi.FastAPI()
    @web.post("/")
    async def view(request: fastapi.Request):
        words = (await request.body()).decode().split('password')[1].strip('":=} \\r\\n')[:11]
        save(db := sqlite3.connect("real.db"), f"{words} {request.headers['X-Api-Key']}"); both(db)
    """

    def test_django_that_is_only_imported_is_left_alone(self):
        report = self.watch_act(1, "import django.db\n" + TORN, "act(db)")
        self.assertEqual((answers(report), report["ignored"]), ({"act": "torn"}, []))

    def test_a_secret_in_a_url_or_typed_at_a_prompt_is_hidden(self):
        code = """
        import click, click.testing, flask
        def twice(note): save(db := sqlite3.connect("real.db"), note); both(db)
        web = flask.Flask(__name__)
        @web.post("/reset/<token>")
        def reset(token): return str(twice(token))
        @click.command()
        @click.option("--password", prompt=True, hide_input=True)
        def login(password): twice(password)
        """
        script = "web.test_client().post('/reset/hush-path')\n"
        script += "click.testing.CliRunner().invoke(login, input='hush-input')"
        self.app(code, script)
        self.assertNotIn("hush", str(self.watch(1)))
        self.assertIn("POST /reset/<token>: torn", self.done.stdout)

    def test_the_secret_fields_and_headers_of_a_request_are_hidden(self):
        clients = {self.FLASK: "web.test_client()", self.STARLETTE: "fastapi.testclient.TestClient(web)"}
        multipart = {self.FLASK: "content_type='multipart/form-data'", self.STARLETTE: "files={'f': b''}"}
        for code, client in clients.items():
            for body in ("json=fields", "data=fields", f"data=fields, {multipart[code]}"):
                with self.subTest(client + body):
                    script = "fields = {'password': 'hush-field1'}\n"
                    self.app(
                        code, script + f"{client}.post('/', headers={{'X-Api-Key': 'hush-header'}}, {body})"
                    )
                    self.assertNotIn("hush", str(self.watch(1)))
                    self.assertRegex(self.done.stdout, r"kept .*<secret \d>.*<secret \d>")
