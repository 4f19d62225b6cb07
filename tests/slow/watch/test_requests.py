"""What watch must find and must not, in requests to Django, Flask and FastAPI, and the other entrances."""

import sys
import textwrap

from tests.support import TORN, findings, needs_libraries
from tests.watching import WatchTest, by_endpoint, can_watch

SETTINGS = """
SECRET_KEY, ROOT_URLCONF, DEFAULT_AUTO_FIELD = "x", "shop.views", "django.db.models.AutoField"
INSTALLED_APPS = ["shop", *(f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions"))]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "production.db"}}
STATIC_URL = "/static/"
"""
MODELS = """
from django.db import models
class Room(models.Model):
    free = models.IntegerField(default=5)
    price = models.IntegerField(default=1)
class Booking(models.Model):
    guest = models.TextField()
"""
VIEWS = """
from django import forms
from django.contrib import auth, messages
from django.db import transaction
from django.db.models import F
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import include, path, re_path
from django.views import View
from shop.models import Booking, Room
def take(): Room.objects.update(free=F("free") - 1)
def book(): return Booking.objects.create(guest="ann")
urlpatterns = []
def routed(view): urlpatterns.append(path(view.__name__, view)); return view
"""
TESTS = """
from django import test
from django.core.management import call_command
from shop import views
from shop.models import Room
class Shop(test.%s):
    def test(self):
        Room.objects.create(); post = self.client.post
"""
ATOMIC_REQUESTS = 'DATABASES["default"]["ATOMIC_REQUESTS"] = True'


@can_watch
@needs_libraries
class DjangoTest(WatchTest):
    def site(self, status, views, test, *flags, settings="", base="TestCase"):
        self.write("settings.py", SETTINGS + settings)
        self.write("shop/__init__.py", "")
        self.write("shop/models.py", MODELS)
        self.write("shop/views.py", VIEWS + textwrap.dedent(views))
        self.write("shop/tests.py", TESTS % base + textwrap.indent(textwrap.dedent(test), " " * 8))
        self.report = self.watch(
            status, *flags, command=[sys.executable, "-m", "django", "test", "--settings=settings"]
        )
        return by_endpoint(self.report)

    def test_a_400_that_is_returned_commits_under_atomic_requests(self):
        views = """
        def reserve(request, room):
            take()
            if not request.POST.get("guest"): return JsonResponse({}, status=400)
            book(); return JsonResponse({}, status=201)
        urlpatterns += [path("v1/", include([re_path(r"^rooms/(?P<room>[0-9]+)\\.json$", reserve)]))]
        """
        test = "post('/v1/rooms/1.json'); post('/v1/rooms/2.json', {'guest': 'ann'})"
        found = self.site(1, views, test, settings=ATOMIC_REQUESTS)
        self.assertEqual(found, {"POST /v1/rooms/<room>.json": "wrong-state"})
        self.assertRegex(self.done.stdout, r'wrote +UPDATE "shop_room" .* shop/views.py:\d+ < ')

    def test_a_form_with_errors_and_an_error_message(self):
        views = """
        class Stay(forms.Form): nights = forms.IntegerField()
        @routed
        def form(request):
            take(); stay = Stay(request.POST)
            return redirect("/") if stay.is_valid() else HttpResponse(stay.as_p())
        @routed
        def checked_first(request):
            if (stay := Stay(request.POST)).is_valid(): take()
            return HttpResponse(stay.as_p())
        @routed
        def message(request): take(); messages.error(request, "full"); return redirect("/")
        """
        found = self.site(1, views, "post('/form'); post('/message'); post('/checked_first')")
        self.assertEqual(found, {"POST /form": "wrong-state", "POST /message": "wrong-state"})

    def test_rest_frameworks_serializer_that_saves_before_the_model_is_checked(self):
        views = """
        from rest_framework import decorators, response, serializers
        class Fields(serializers.ModelSerializer):
            class Meta: model, fields = Booking, ["guest"]
        @routed
        @decorators.api_view(["POST"])
        def stay(request):
            (fields := Fields(data=request.data)).is_valid(raise_exception=True)
            made = %s
            if made.guest == "nobody": return response.Response({"errors": ["who?"]}, 400)
            made.save(); return response.Response({}, 201)
        """
        test = "[post('/view', {'guest': guest}) for guest in ('ann', 'nobody')]"
        self.assertEqual(self.site(1, views % "fields.save()", test), {"POST /view": "wrong-state"})
        self.assertEqual(
            self.site(0, views % "Booking(**fields.validated_data)", test), {"POST /view": "passed"}
        )

    def test_a_view_that_ignores_the_method_has_no_bookkeeping_but_its_middleware_has(self):
        views = """
        @routed
        def debit(request):
            take(); return HttpResponse(status=400 if request.POST.get("nights") == "0" else 200)
        @routed
        def page(request): return HttpResponse(status=400 if request.POST else 200)
        def counting(answer):
            return lambda request: (request.path == "/page" and book(), answer(request))[1]
        """
        test = "post('/debit', {'nights': 0}); post('/page', {'nights': 0})"
        found = self.site(1, views, test, settings='MIDDLEWARE += ["shop.views.counting"]')
        self.assertEqual(found, {"POST /debit": "wrong-state", "POST /page": "passed"})

    def test_a_call_is_swept_again_if_it_changes_another_column(self):
        views = """
        @routed
        def edit(request):
            room = Room.objects.get(); room.free += 1; room.save()
            room.price = int(request.POST["price"]); room.save(); return HttpResponse()
        """
        self.assertEqual(
            self.site(1, views, "[post('/edit', {'price': n}) for n in (1, 2)]"), {"POST /edit": "torn"}
        )

    def test_thanks_for_a_booking_that_failed_is_no_pass(self):
        views = """
        @routed
        def thanks(request):
            try: number = book().pk
            except Exception: number = None
            return redirect(f"/thanks?booking={number}")
        """
        self.assertEqual(self.site(3, views, "post('/thanks')"), {"POST /thanks": "inconclusive"})
        self.assertEqual(self.report["watch"]["causes"], {"unclear": 1})

    def test_what_django_keeps_for_itself_is_left_out_and_named(self):
        views = """
        from django.core.cache import cache
        @routed
        def signup(request):
            with transaction.atomic(): user = auth.models.User.objects.create(username="ann"); book()
            auth.login(request, user); cache.set("seen", 1); return redirect("/")
        """
        cache = {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "kept"}
        caches = f"CACHES = {{'default': {cache}}}"
        self.assertEqual(self.site(0, views, "post('/signup')", settings=caches), {"POST /signup": "passed"})
        self.assertEqual(self.report["ignored"], ["django_session", "auth_user.last_login", "kept"])

    def test_a_management_command_counts_and_those_of_the_runner_do_not(self):
        command = "from django.core.management import BaseCommand\nfrom shop.views import *\n"
        self.write(
            "shop/management/commands/fill.py",
            command + "class Command(BaseCommand):\n    def handle(self, **_): take(); book()",
        )
        found = self.site(1, "", "call_command('fill'); call_command('check')", base="TransactionTestCase")
        self.assertEqual((found, self.report["watch"]["calls"]), ({"fill": "torn"}, 1))

    def test_function_adds_to_the_requests_and_may_be_part_of_its_caller(self):
        views = """
        @routed
        def torn(request): take(); book(); return HttpResponse()
        @transaction.atomic
        def twice(): book(), book()
        """
        test = "post('/torn'); views.book(); views.twice()"
        found = self.site(1, views, test, "--function=shop.views:book", base="TransactionTestCase")
        self.assertEqual(found, {"POST /torn": "torn", "shop.views:book": "passed"})
        self.assertEqual(self.report["watch"]["writers"], ["shop.views:twice"])

    def test_views_that_a_test_calls_without_djangos_client(self):
        views = """
        import ninja, ninja.testing, rest_framework.viewsets as sets, rest_framework.response as rest
        from django.template.response import TemplateResponse
        class Plain(View):
            def post(self, request): take(); book(); return TemplateResponse(request, "needs-a-user.html")
        class Rooms(sets.ViewSet):
            def create(self, request): take(); book(); return rest.Response({})
        api = ninja.NinjaAPI()
        @api.post("/rooms/{room}")
        def of_ninja(request, room: int): take(); book()
        @routed
        def handled(request): take(); book(); return HttpResponse()
        """
        test = """
        views.Plain.as_view()(test.RequestFactory().post("/1"))
        views.Rooms.as_view({"post": "create"})(test.RequestFactory().post("/2"))
        views.ninja.testing.TestClient(views.api).post("/rooms/3")
        from django.core.handlers.wsgi import WSGIHandler
        WSGIHandler().get_response(test.RequestFactory().post("/handled"))
        """
        endpoints = "POST Plain", "POST Rooms.create", "POST /rooms/<room>", "POST /handled"
        self.assertEqual(self.site(1, views, test), dict.fromkeys(endpoints, "torn"))
        self.assertEqual(
            self.site(0, views, test, settings=ATOMIC_REQUESTS), dict.fromkeys(endpoints, "passed")
        )

    def test_a_live_servers_requests_are_no_calls_and_its_writers_are_named(self):
        views = """
        class Plain(View):
            def get(self, request): book(); return HttpResponse()
        urlpatterns += [path("live", Plain.as_view())]
        """
        test = "import urllib.request; urllib.request.urlopen(self.live_server_url + '/live').close()"
        self.env["no_proxy"] = "*"
        self.assertEqual(self.site(3, views, test, base="LiveServerTestCase"), {})
        self.assertEqual(self.report["watch"]["writers"], ["shop.views:Plain.get"])


FLASK = """
import flask, wtforms
site = flask.Flask(__name__)
site.config.update(TESTING=True, SECRET_KEY="x")
def real(): return flask.g.setdefault("db", sqlite3.connect("real.db"))
"""
ALCHEMY = """
import flask_sqlalchemy
site.config["SQLALCHEMY_DATABASE_URI"] = "sqlite://"
orm = flask_sqlalchemy.SQLAlchemy(site)
class Payment(orm.Model): id = orm.Column(orm.Integer, primary_key=True)
with site.app_context(): orm.create_all()
"""


@can_watch
@needs_libraries
class FlaskTest(WatchTest):
    def site(self, status, code, script, *flags):
        self.app(FLASK + textwrap.dedent(code), f"client = site.test_client(); post = client.post\n{script}")
        self.report = self.watch(status, *flags)
        return by_endpoint(self.report)

    def test_a_flashed_error_and_a_form_with_errors_are_rejections_and_a_batchs_errors_are_not(self):
        code = """
        class Age(wtforms.Form): age = wtforms.IntegerField(validators=[wtforms.validators.DataRequired()])
        @site.post("/flash/<category>")
        def flash(category): both(real()); flask.flash("text", category); return flask.redirect("/")
        @site.post("/form")
        def form(): both(real()); return "saved" if Age(flask.request.form).validate() else "again"
        @site.post("/batch")
        def batch(): both(real()); return {"added": ["red"], "errors": ["blue"]}
        """
        found = self.site(
            1, code, "[post(path) for path in ('/flash/info', '/flash/error', '/form', '/batch')]"
        )
        self.assertEqual(list(found.values()), ["wrong-state", "wrong-state", "passed"])
        self.assertEqual([case["status"] for case in self.report["cases"]][:2], ["passed", "failed"])

    def test_a_count_of_requests_is_bookkeeping_and_hides_nothing_else(self):
        code = """
        @site.before_request
        def count_it():
            with real() as db: db.execute(TAKE)
        @site.route("/notes/<int:n>", methods=["GET", "POST"])
        def notes(n):
            if flask.request.method == "POST" and n > 0:
                with real() as db: db.execute(NOTE)
            return "", 200 if n == 1 or flask.request.method == "GET" else 400
        @site.get("/missing")
        def missing(): return "", 404
        """
        found = self.site(0, code, "post('/notes/0'); post('/notes/1'); client.get('/missing')")
        self.assertEqual(self.report["watch"]["counted"]["bookkeeping"], sorted(found))
        self.site(1, code, "post('/notes/2')")
        self.assertEqual([list(finding["kept"]) for finding in findings(self.report)], [["orders"]])

    def test_a_count_of_failed_logins_is_reported_and_can_be_accepted(self):
        code = "@site.post('/login')\ndef login(): both(real()); return 'wrong password', 401"
        self.assertEqual(self.site(1, code, "post('/login')"), {"POST /login": "wrong-state"})
        self.assertIn("--accept records it", self.done.stdout)
        for flags in (["--accept"], []):
            self.site(0, code, "post('/login')", *flags)

    def test_a_trial_runs_after_request_as_a_server_would_and_names_the_exception(self):
        code = """
        @site.after_request
        def commit(response): real().commit(); return response
        @site.post("/")
        def view(): real().execute(TAKE); real().execute(NOTE); return ""
        """
        self.assertEqual(self.site(1, code, "post('/')"), {"POST /": "torn"})
        self.assertRegex(
            self.done.stdout, r"stop after an error in view\(\)(?s:.*)HTTP 500, from OperationalError"
        )

    def test_a_flush_with_no_commit(self):
        code = "@site.post('/')\ndef pay(): orm.session.add(Payment()); orm.session.flush(); return {}, 201"
        self.assertEqual(self.site(1, ALCHEMY + code, "post('/')"), {"POST /": "lost"})

    def test_a_call_is_swept_again_if_it_has_another_status(self):
        code = """
@site.post("/")
def pay():
    try: orm.session.add(Payment()); orm.session.commit()
    except Exception:
        if not flask.request.args: raise
    return "saved" if flask.request.args else flask.redirect("/")
"""
        self.assertEqual(self.site(1, ALCHEMY + code, "post('/'); post('/?partial=1')"), {"POST /": "lost"})

    def test_webtest(self):
        code = "@site.post('/<int:status>')\ndef view(status): both(real()); return '', status"
        script = "import webtest; [webtest.TestApp(site).post(f'/{n}', status=n) for n in (201, 409)]"
        self.assertEqual(self.site(1, code, script), {"POST /<int:status>": "wrong-state"})
        self.assertEqual(self.report["cases"][0]["status"], "passed")


@can_watch
@needs_libraries
class OthersTest(WatchTest):
    FASTAPI = """
    import fastapi, fastapi.testclient
    site, router = fastapi.FastAPI(), fastapi.APIRouter()
    def connected():
        db = sqlite3.connect("real.db", check_same_thread=False)
        try: yield db; db.commit()
        finally: db.close()
    @router.post("/{sku}", status_code=201)
    def order(sku, db=fastapi.Depends(connected)): db.execute(NOTE); %s
    @site.websocket("/live")
    async def live(socket: fastapi.WebSocket):
        await socket.accept(); both(sqlite3.connect("real.db")); await socket.send_text("saved")
    site.include_router(router, prefix="/shops/{shop}")
    client = fastapi.testclient.TestClient(site)
    """

    def test_a_commit_that_comes_after_the_201_was_sent(self):
        self.app(self.FASTAPI % "pass", "client.post('/shops/tea/tea')")
        report = self.watch(1)
        self.assertEqual(by_endpoint(report), {"POST /shops/{shop}/{sku}": "lost"})
        self.assertIn("HTTP 201, from OperationalError", self.done.stdout)
        self.assertEqual(report["watch"]["writers"], ["app:opened"])

    def test_a_background_task_is_part_of_its_call_and_no_writer_outside_it(self):
        code = """
    def later(): time.sleep(0.05); both(sqlite3.connect("real.db"))
    @site.post("/later")
    def start(tasks: fastapi.BackgroundTasks): tasks.add_task(later)
    """
        self.app(self.FASTAPI % "pass" + code, "client.post('/later')")
        report = self.watch(1)
        self.assertEqual(
            (by_endpoint(report), report["watch"]["writers"]), ({"POST /later": "lost"}, ["app:opened"])
        )

    def test_a_websockets_handler_is_named(self):
        script = "client.post('/shops/a/b')\nwith client.websocket_connect('/live') as s: s.receive_text()"
        self.app(self.FASTAPI % "db.commit()", script)
        self.assertIn("app:live", self.watch(0)["watch"]["writers"])

    def test_falcon(self):
        code = """
        import falcon, falcon.asgi, falcon.testing
        class Plain:
            def on_post(self, request, response, sku): act(sqlite3.connect("real.db"))
        class Awaited:
            async def on_put(self, request, response, sku): act(sqlite3.connect("real.db"))
        (plain := falcon.App()).add_route("/{sku}", Plain())
        (awaited := falcon.asgi.App()).add_route("/{sku}", Awaited())
        """
        script = "falcon.testing.TestClient(plain).simulate_post('/tea?now=1')\n"
        script += "for _ in 1, 2: falcon.testing.simulate_put(awaited, '/tea')"
        self.app(TORN + textwrap.dedent(code), script)
        self.assertEqual(by_endpoint(self.watch(1)), {"POST /{sku}": "torn", "PUT /{sku}": "torn"})

    def test_a_command_is_named_by_its_own_name_and_not_by_an_argument(self):
        code = """
        import click.testing
        @click.group()
        @click.option("--user")
        def shop(user): pass
        @shop.command()
        def buy(): both(sqlite3.connect("real.db")); raise click.ClickException("sold out")
        """
        self.app(code, "click.testing.CliRunner().invoke(shop, ['--user', 'ann', 'buy'])")
        self.assertEqual(by_endpoint(self.watch(1)), {"shop buy": "wrong-state"})
