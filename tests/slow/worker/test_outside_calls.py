"""The key "outside": its stand-ins, and which of their calls escape."""

import json

from tests.support import MAIL, OUTSIDE, SCHEMA, ProjectTest, findings, needs_libraries, verdicts

BOTH_CASES = [{"id": "one"}, {"id": "no", "request": {"fails": True}, "raises": "KeyError"}]


class StandInTest(ProjectTest):
    def calls(self, code, outside=OUTSIDE, **suite):
        (case,) = self.assert_passes(code, "effects", outside=outside, **suite)["cases"]
        return [event["outside"] for event in case["trace"] if "outside" in event]

    def test_every_reference_to_a_function_gets_the_stand_in(self):
        self.write("post.py", "import functools\ndef send(to): 1 / 0\nlater = functools.partial(send, 1)")
        code = """
            from post import later, send as mail
            HANDLERS = [mail]
            def act(db, given=mail):
                both(db)
                mail(1), given(1), HANDLERS[0](1), later()
        """
        self.assertEqual(self.calls(code, {"post.send": None}), ["post.send"] * 4)

    def test_so_does_a_default_argument_in_its_own_module_and_a_closure(self):
        code = """
            def sender(host):
                def send(to, *, port=25): return host / 0
                return send
            send = sender(1)
            def act(db, given=send): both(db), given("ann", port=1)
        """
        self.assertEqual(self.calls(code), ["app.send"])

    def test_methods_of_each_kind_an_object_and_a_function_in_c(self):
        code = """
            from os import getloadavg
            class Base:
                def refund(self): return "real"
            class Gateway(Base):
                def charge(self): 1 / 0
                @staticmethod
                def void(): 1 / 0
                @classmethod
                def close(cls): 1 / 0
                def own(self): return "real"
            live, charge = Gateway(), Gateway().charge
            own = live.own
            def act(db):
                both(db)
                charge(), live.void(), Gateway.close(), live.refund(), own(), getloadavg()
                assert Base().refund() == Gateway().own() == "real"
        """
        names = [f"app.Gateway.{name}" for name in ("charge", "void", "close", "refund")]
        names += ["app.live.own", "os.getloadavg"]
        self.assertEqual(self.calls(code, dict.fromkeys(names)), names)

    def test_the_setup_the_import_and_before_get_it_too_and_are_not_counted(self):
        self.write("post.py", MAIL)
        code = f"""
            from post import send
            send()
            def start(path): send(), sqlite3.connect(path).executescript({";".join(SCHEMA)!r})
            def log_in(path): return send() or sqlite3.connect(path)
            def act(db): both(db)
        """
        self.assertEqual(
            self.calls(code, {"post.send": None}, setup="app.py:start", before="app.py:log_in"), []
        )

    def test_a_module_that_the_call_imports_and_an_object_that_before_makes(self):
        self.write("shop/__init__.py", "")
        self.write("shop/post.py", MAIL)
        code = """
            import types
            gateway = None
            def log_in(path):
                global gateway
                gateway = types.SimpleNamespace(charge=lambda: 1 / 0)
                return sqlite3.connect(path)
            def act(db):
                from shop.post import send
                both(db), send(), gateway.charge()
        """
        names = ["shop.post.send", "app.gateway.charge"]
        self.assertEqual(self.calls(code, dict.fromkeys(names), before="app.py:log_in"), names)

    def test_each_call_gets_its_own_reply_whose_keys_are_attributes(self):
        code = """
def act(db):
    both(db)
    send()["id"] = "spoiled"
    reply = send()
    return [reply.id, reply["id"], reply.items[0].sku, reply.get("absent")]
"""
        case = {"id": "one", "response": ["ch-1", "ch-1", "tea", None]}
        outside = {"app.send": {"id": "ch-1", "items": [{"sku": "tea"}]}}
        self.assertEqual(len(self.calls(MAIL + code, outside, cases=[case])), 2)

    def test_it_is_awaitable_if_the_original_was(self):
        code = """
            import asyncio, functools, inspect
            def logged(function): return functools.wraps(function)(lambda: function())
            async def plain(): 1 / 0
            @logged
            async def wrapped(): 1 / 0
            class Sender:
                async def __call__(self): 1 / 0
            sender = Sender()
            async def act(db):
                both(db)
                assert inspect.iscoroutinefunction(plain)
                assert [await plain(), await wrapped(), await sender()] == [1, 2, 3]
        """
        outside = {"app.plain": 1, "app.wrapped": 2, "app.sender": 3}
        self.assertEqual(self.calls(code, outside), list(outside))

    def test_a_name_that_fits_nothing_stops_the_run_before_the_call(self):
        mistakes = {
            "app.sned": "no attribute 'sned'",
            "ap.send": "No module named 'ap'",
            "app.TAKE": "a str can't",
        }
        mistakes |= dict.fromkeys(["send", "app.py:send", "app..send"], "with dots only")
        for name, words in mistakes.items():
            self.project(MAIL + "def act(db): send()", outside={name: None})
            self.assert_refused(self.run_cases(), name, words)
        self.project(MAIL, outside=["app.send"])
        self.assert_refused(self.run_cases(), '{"shop.send_mail": null}')

    def test_its_arguments_stay_out_of_the_report(self):
        self.project(MAIL + "def act(db): send('hunter' + 'two'), both(db)", outside=OUTSIDE)
        for flags in ([], ["--json"], ["--only", "one/lock-writer/3"]):
            done = self.run_cases(*flags)
            self.assertIn("app.send(...)", done.stdout)
            self.assertNotIn("huntertwo", done.stdout)


class EscapeTest(ProjectTest):
    def test_a_rejection_that_has_called_is_found_at_the_effects_gate_also_by_itself(self):
        code = "def act(db, fails=False):\n  send()\n  if fails: raise KeyError\n  both(db)"
        self.project(MAIL + code, outside=OUTSIDE, cases=BOTH_CASES, success={"ok": True})
        self.report(0, gate="response")
        text = self.run_cases("--gate", "effects", "--cases", "no").stdout
        self.assertRegex(
            text, rf"^FAIL  no: escaped\n  escaped +#1  app.send\(...\)  {self.line_of('  send()')}"
        )
        self.assertEqual(verdicts(json.loads(self.replay(text, "--json").stdout)), {"escaped"})

    def test_an_alert_is_left_alone_even_through_the_same_function(self):
        code = """
def alert(): 1 / 0
def act(db, fails=False):
    try:
        if fails: raise KeyError
        both(db)
    except Exception as error:
        alert(), send("ops", f"it failed with {error}")
        raise
    quietly("ann", "thank you")
"""
        outside = OUTSIDE | {"app.alert": None, "os.getloadavg": None}
        report = self.assert_passes(MAIL + code, "races", outside=outside, cases=BOTH_CASES)
        self.assertEqual(report["notes"][:-1], ['"outside": no clean run called os.getloadavg'])

    def test_a_retry_that_calls_again(self):
        loop = "def act(db):\n  for _ in range(50):\n    send()\n    if save(db): return True"
        again = """
def act(db):
    send("charge", os.urandom(8).hex() + "1")
    if not save(db):
        send("charge", os.urandom(8).hex() + "1")
        while not save(db): pass
    return True
"""
        for code in (loop, again):
            finding = self.assert_finds("escaped", MAIL + code, outside=OUTSIDE)
            self.assertIn("more often", finding["message"])
            self.assertEqual((len(finding["escaped"]), finding["accept"]["missing"]), (2, []))

    def test_a_call_that_is_tried_again_after_its_own_failure_counts_once_and_does_not_wait(self):
        code = """
def act(db):
    both(db)
    while True:
        try: return send()
        except ConnectionError: time.sleep(60)
"""
        self.assert_passes(MAIL + code, outside=OUTSIDE)

    def test_committing_the_intent_first_is_a_state_to_declare(self):
        code = "def act(db):\n  with db: db.execute(NOTE)\n  send()\n  with db: db.execute(TAKE)"
        finding = self.assert_finds("torn", MAIL + code, outside=OUTSIDE)
        self.assert_passes(MAIL + code, outside=OUTSIDE, known=[finding["accept"]])

    def test_known_names_the_calls_and_accepts_no_other(self):
        code = MAIL + "def charge(): 1 / 0\ndef act(db): %s, both(db)"
        outside = OUTSIDE | {"app.charge": None}
        known = [{"case": "one", "verdict": "escaped", "kept": ["app.send"], "missing": ["orders", "stock"]}]
        self.assert_passes(code % "send()", "races", outside=outside, known=known)
        self.project(code % "send(), charge()", outside=outside, known=known)
        new = [finding["accept"]["kept"] for finding in findings(self.report(1)) if "known" not in finding]
        self.assertEqual(new, [["app.charge", "app.send"]])

    def test_two_callers_that_both_send_the_one_reminder(self):
        code = """
def act(db):
    unsent = db.execute("SELECT 1 FROM stock WHERE quantity = 10").fetchall()
    with db: changed = db.execute(TAKE + " WHERE quantity = 10").rowcount
    if %s: quietly()
"""
        self.assert_passes(MAIL + code % "changed", "races", outside=OUTSIDE)
        finding = self.assert_finds("escaped", MAIL + code % "unsent", "races", outside=OUTSIDE)
        self.assertEqual([step["caller"] for step in finding["schedule"] if "outside" in step], ["B", "A"])
        self.assertEqual((finding["accept"]["kept"], finding["accept"]["gate"]), (["app.send"], "races"))
        self.assertEqual(verdicts(self.report(1, "--only", finding["trial"])), {"escaped"})

    def test_a_call_after_the_reply_is_no_pass(self):
        code = """
import threading
def act(db):
    threading.Thread(target=lambda: [time.sleep(0.2), send()], daemon=True).start()
    both(db)
"""
        self.assert_doubts("called app.send after the reply", MAIL + code, outside=OUTSIDE)

    def test_a_call_is_no_statement(self):
        self.project(MAIL + "def act(db): both(db), quietly()", outside=OUTSIDE)
        self.assertIn("4 statements; called app.send; changed", self.run_cases().stdout)
        self.assert_refused(
            self.run_cases("--only", "one/lock-writer/5"), "no lock-writer is aimed at app.send"
        )
        cases = [{"id": "one", "state": {}}]
        self.assert_doubts("ran no statement", MAIL + "def act(db): send()", outside=OUTSIDE, cases=cases)

    def test_one_beyond_the_end_of_the_trace_still_counts(self):
        code = """
def act(db, fails=False):
    for _ in range(10_050 * fails): db.execute("SELECT 1")
    send()
    if fails: raise KeyError
    both(db)
"""
        self.assert_finds("escaped", MAIL + code, "effects", outside=OUTSIDE, cases=BOTH_CASES)


@needs_libraries
class DjangoTest(ProjectTest):
    python_flags = ()

    def test_send_mail_in_a_transaction_and_on_commit(self):
        code = """
            import django
            from django.conf import settings
            from django.core.mail import send_mail
            from django.db import connection, transaction
            database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "app.db"}
            settings.configure(DATABASES={"default": database})
            django.setup()
            @transaction.atomic
            def act():
                connection.cursor().execute(NOTE)
                thank = lambda: send_mail("Thanks", "", None, ["ann@example.invalid"])
                %s
        """
        suite = {"receives": "nothing", "outside": {"django.core.mail.send_mail": 1}, "interrupts": True}
        self.assert_passes(code % "transaction.on_commit(thank, robust=True)", **suite)
        self.assert_finds("applied", code % "transaction.on_commit(thank)", **suite)
        self.assert_finds("escaped", code % "thank()", **suite)
