"""Many ways to reply. `save` gives the new row's id, or None after an error."""

from tests.support import ProjectTest, needs_libraries

REFUSAL = [{"id": "a"}, {"id": "b", "kind": "negative", "request": {"amount": 99}}]


def replying(expression, before=""):
    return f"{before}\ndef act(db):\n id = save(db)\n return {expression}"


class PlainTest(ProjectTest):
    def test_an_honest_failure_passes(self):
        self.assert_passes(replying("id"))
        self.assert_passes(replying("{'sku': 'tea'} | ({'id': id} if id else {'error': 'busy'})"))

    def test_ok_without_an_id_is_lost(self):
        self.assert_finds("lost", replying("{'status': 'ok', 'id': id}"))

    def test_words_are_not_guessed_at(self):
        replies = ["f'Order {id} saved'", "{'message': 'Placed', 'ref': f'R{id}' if id else 'pending'}"]
        for reply in (*replies, "os.urandom(8).hex() if id else 'error'"):
            self.assert_doubts('"success": ', replying(reply))

    def test_the_success_that_is_offered_settles_it(self):
        code = replying("{'message': 'Placed' if id else 'Not placed', 'id': id}")
        self.assert_doubts('"success": {"message": "Placed"}', code)
        self.assert_passes(code, "races", success={"message": "Placed"})

    def test_a_main_that_returns_1_after_its_commit(self):
        code = """
            def act(db):
                try: both(db); db.execute("SELECT * FROM stock")
                except sqlite3.Error: return 1
                return 0
        """
        self.assert_doubts("unclear whether 1", code)

    def test_a_count_of_attempts_beside_ok(self):
        code = """
            def act(db):
                for attempt in range(3):
                    if save(db): return {"ok": True, "attempt": attempt}
                raise TimeoutError
        """
        self.assert_passes(code, "races")

    def test_exit_code_0_is_a_success(self):
        self.assert_passes(replying("sys.exit(0 if id else 'busy')"))
        self.assert_finds("lost", replying("None if id else sys.exit()"))
        cases = [{"id": "a"}, {"id": "b", "raises": "SystemExit", "request": {"sql": "SELECT 1"}}]
        self.assert_passes(
            "def act(db, sql=TAKE): db.executescript(sql); sys.exit(0)", "effects", cases=cases
        )

    def test_a_generator_is_run_to_its_end(self):
        for prefix in ("", "async "):
            self.assert_passes(
                prefix + "def act(db): both(db); yield 1", cases=[{"id": "a", "response": [1]}]
            )
            self.assert_finds("torn", prefix + "def act(db): yield both(db); yield both(db)")

    def test_success_names_a_field_or_a_property(self):
        pair = "import collections; Result = collections.namedtuple('Result', 'ok id')"
        cases = [{"id": "a", "response": [True, 1]}]
        self.assert_passes(replying("Result(bool(id), id)", pair), success={"ok": True}, cases=cases)
        hidden = (
            "class Result:\n def __init__(self, id): self._id = id\n ok = property(lambda r: bool(r._id))"
        )
        self.assert_passes(replying("Result(id)", hidden), success={"ok": True})
        self.assert_passes(replying("Result(id)", hidden))

    def test_success_as_a_function(self):
        suite = {"success": "app.py:succeeded"}
        self.assert_passes(replying("(bool(id), 'text')", "def succeeded(reply): return reply[0]"), **suite)
        self.assert_finds("lost", replying("(True, id)", "def succeeded(reply): return reply[0]"), **suite)
        for answer, words in (("reply + 1 > 0", "raised TypeError"), ("'no'", "returned 'no'")):
            self.project(replying("id", f"def succeeded(reply): return {answer}"), **suite)
            self.assert_refused(self.run_cases(), words, "True or False")

    def test_a_refusal_that_says_ok(self):
        code = """
            def act(db, amount=1):
                with db: db.execute("UPDATE stock SET quantity = quantity - 1 WHERE quantity >= ?", [amount])
                return {"ok": True}
        """
        self.assert_finds("wrong-response", code, "effects", cases=REFUSAL, success={"ok": True})
        self.assert_doubts("must be rejected", code, cases=REFUSAL)
        meant = [REFUSAL[0], REFUSAL[1] | {"response": {"ok": True}}]
        self.assert_passes(code, cases=meant, success={"ok": True})

    def test_a_replay_knows_the_other_cases_refusals(self):
        code = "def act(db, amount=1): return 'saved' if amount == 1 and save(db) else 'refused'"
        self.project(code, cases=REFUSAL)
        self.assertEqual(self.report(0, "--only", "a/error/2")["passed"], 1)


@needs_libraries
class FrameworkTest(ProjectTest):
    python_flags = ()
    FLASK = "import flask; app = flask.Flask('app')"
    RESPONSES = {  # noqa: RUF012
        FLASK: "flask.Response(json.dumps(body), status)",
        "from django import conf, http; conf.settings.configure()": "http.JsonResponse(body, status=status)",
        "from starlette.responses import JSONResponse": "JSONResponse(body, status)",
        "import httpx": "httpx.Response(status, json=body)",
        "import requests": "(r := requests.Response(), vars(r).update(status_code=status, "
        "_content=json.dumps(body).encode()))[0]",
    }

    def test_each_librarys_response_is_read_by_its_status_and_its_body(self):
        for imports, response in self.RESPONSES.items():
            with self.subTest(imports):
                before = f"import json\n{imports}\ndef respond(status, body): return {response}"
                self.assert_passes(replying("respond(200, {'ok': bool(id)})", before))
                self.assert_passes(
                    replying("respond(201 if id else 503, {})", before), success={"status_code": 201}
                )
                self.assert_doubts('{"id": null}', replying("respond(201, {'id': id})", before))

    def test_a_view_through_flasks_client(self):
        code = f"""
            {self.FLASK}
            @app.post("/")
            def view(): id = save(sqlite3.connect("app.db")); return %s
            def act(): return app.test_client().post("/")
        """
        self.assert_passes(code % "{'status': 'done' if id else 'fail'}", receives="nothing")
        self.assert_finds("lost", code % "flask.redirect('/thanks')", receives="nothing")
        redirects = code % "flask.redirect('/thanks' if id else '/form')"
        self.assert_doubts('"success": {"location": "/thanks"}', redirects, receives="nothing")
        self.assert_finds("applied", code % "flask.abort(500)", "effects", receives="nothing")

    def test_a_streamed_body_is_part_of_the_call(self):
        streams = [
            "from flask import Response",
            "from starlette.responses import StreamingResponse as Response",
        ]
        streams += [
            "from django import conf, http; conf.settings.configure(); Response = http.StreamingHttpResponse"
        ]
        for imports in streams:
            code = f"""
                {imports}
                def body(): both(sqlite3.connect("app.db")); yield "done"
                def act(): return Response(body())
            """
            self.assert_passes(code, "effects", receives="nothing", success={"text": "done"})

    def test_clicks_result_is_read_by_its_exit_code(self):
        code = """
            import click.testing
            @click.command()
            def command(): save(sqlite3.connect("app.db")) or %s
            def act(): return click.testing.CliRunner().invoke(command)
        """
        self.assert_passes(code % "sys.exit(1)", receives="nothing")
        self.assert_finds("lost", code % "click.echo('could not save')", receives="nothing")
