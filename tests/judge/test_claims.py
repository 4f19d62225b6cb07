"""What a reply claims, on values alone: each row of the table in docs/replies.md."""

import dataclasses
import datetime
import enum
import unittest
import uuid
from typing import NamedTuple

from effectgate.judge.baseline import learn
from effectgate.report.advice import reason_for
from tests.values import AFTER, BEFORE, NEGATIVE, POSITIVE, RAISES, history, returns


class Response:
    """With the attributes that httpx and requests have."""

    def __init__(self, status, body="", location=None):
        self.status_code, self.content = status, body.encode()
        self.headers = {"Location": location} if location else {}


def learned(clean, again=None, refusal=None):
    histories = [history(clean=returns(clean), again=(returns(again or clean), AFTER))]
    histories += [history(case=NEGATIVE, clean=returns(refusal), after=BEFORE)] if refusal else []
    return learn(histories).claims


def claims(replies, *clean, **more):
    return [learned(*clean, **more).of(returns(reply)) for reply in replies]


class TableTest(unittest.TestCase):
    def test_an_exception_or_an_http_error_is_a_failure_whatever_the_body_says(self):
        body = '{"ok": true}'
        self.assertIs(learned("ok").of(RAISES), False)
        self.assertEqual(
            claims([Response(400, body), Response(399, body)], Response(200, body)), [False, True]
        )

    def test_exit_code_0_is_a_success(self):
        self.assertEqual(claims([SystemExit(0)], "saved"), [True])

    def test_a_clean_reply_counts_apart_from_its_times_and_tokens(self):
        clean = ["saved 3f9a1c77 at 2027-01-15 08:00:00", "saved b81e5d09 at 2027-01-15 08:00:01"]
        replies = ["saved 0c6b72e9 at 2027-01-15 08:00:04", "saved None at 2027-01-15 08:00:04"]
        replies += ["lost 0c6b72e9 at 2027-01-15 08:00:04", "saved 0c6b72e9 at 2027-02-15 08:00:04"]
        self.assertEqual(claims(replies, *clean), [True, None, None, None])

    def test_a_negative_cases_clean_reply_is_a_failure(self):
        self.assertEqual(claims(["sold out", "busy"], "saved", refusal="sold out"), [False, None])

    def test_a_marker_decides_by_its_value(self):
        for key in ("ok", "success", "status"):
            replies = [{key: "yes", "id": None}, {key: "no", "id": 1}, {"id": None}]
            self.assertEqual(claims(replies, {key: "yes", "id": 1}), [True, False, None])
        bodies = [Response(200, '{"ok": true, "id": null}'), Response(200, '{"ok": 1}')]
        self.assertEqual(claims(bodies, Response(200, '{"ok": true, "id": 1}')), [True, False])

    def test_a_marker_that_a_refusal_shares_or_another_contradicts_decides_nothing(self):
        clean, refusal = {"ok": True, "status": "paid"}, {"ok": True, "why": "declined"}
        self.assertEqual(claims([{"ok": True, "status": "queued"}], clean), [None])
        self.assertEqual(claims([{"ok": True, "why": "busy"}], clean, refusal=refusal), [None])

    def test_a_reply_that_gains_an_error_is_a_failure(self):
        replies = [{"error": "busy"}, {"errors": ["busy"]}, {"id": None, "error": None}]
        self.assertEqual(claims(replies, {"id": 1, "error": None}), [False, False, None])
        self.assertEqual(claims([{"errors": ["a", "b"]}], {"errors": ["a"]}), [None])

    def test_an_empty_reply_is_a_failure_only_where_the_clean_one_was_not_empty(self):
        self.assertEqual(claims([None, False, 0, "", [], {}], 7), [False] * 6)
        self.assertEqual(claims([1, None, False], 0), [None, None, False])
        self.assertEqual(claims([None], SystemExit(0)), [None])

    def test_a_rejection_is_a_failure_unless_a_success_looks_like_one_too(self):
        self.assertEqual(claims([{"ok": False}, {"status": "Rejected"}], "saved"), [False, False])
        self.assertEqual(claims([{"id": 2, "error": "none"}], {"id": 1, "error": "none"}), [None])

    def test_an_object_that_differs_only_in_private_is_no_success(self):
        class Result:
            def __init__(self, error):
                self._error = error

        self.assertEqual(claims([Result(None), Result("busy")], Result(None)), [True, None])

    def test_anything_else_is_unclear(self):
        self.assertEqual(claims([-1, 503, "error", [None], {"id": None}], 1), [None] * 5)
        self.assertEqual(claims([Response(302, location="/form")], Response(302, location="/thanks")), [None])


class QuestionTest(unittest.TestCase):
    def question(self, clean, unclear):
        return reason_for(learned(clean).question(returns(unclear), POSITIVE), POSITIVE)

    def test_it_shows_both_replies_and_what_tells_them_apart(self):
        text = self.question(Response(302, location="/thanks"), Response(302, location="/form"))
        self.assertRegex(text, r'"/form".*"/thanks".*"success": {"location": "/thanks"}$')

    def test_it_offers_no_id_as_the_mark_of_success(self):
        text = self.question(Response(201, '{"id": 1}'), Response(201, '{"id": null}'))
        self.assertRegex(text, r'takes it for a success.*"success": {"status_code": 201}$')
        self.assertIn('"success": "app.py:succeeded"', self.question({"ref": "R1"}, {"ref": "pending"}))


class ReadingTest(unittest.TestCase):
    def test_an_object_is_read_by_its_fields_and_flags(self):
        class Pair(NamedTuple):
            ok: bool
            id: uuid.UUID

        @dataclasses.dataclass
        class Result:
            at: datetime.date
            success = property(lambda _: False)

        class State(enum.Enum):
            PAID = 1

        replies = [Pair(True, uuid.UUID(int=1)), Result(datetime.date(2027, 1, 2)), State.PAID]
        read = [{k: v for k, v in returns(r).reading.value.items() if k != "<type>"} for r in replies]
        expected = [{"ok": True, "id": str(uuid.UUID(int=1))}, {"at": "2027-01-02", "success": False}]
        self.assertEqual(read, [*expected, {"<repr>": "<State.PAID: 1>"}])

    def test_a_record_of_a_request_is_no_response(self):
        record = Response(404)
        record.headers = "Server: x"
        self.assertIsNone(returns(record).reading.claims_success)

    def test_success_may_name_the_reading_the_body_or_any_attribute(self):
        response = Response(201, '{"state": "paid", "order": {"id": 1}}', "/thanks")
        marks = [{"status_code": 201}, {"location": "/thanks"}, {"json": {"order": {"id": 1}}}]
        marks += [{"state": "paid"}, {"headers": {"Location": "/thanks"}}, {"state": "new"}, {"absent": None}]
        found = [returns(response, mark).reading.claims_success for mark in marks]
        self.assertEqual(found, [True] * 5 + [False] * 2)
