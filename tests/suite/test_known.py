"""Watch's known file: each mistake in it is named, and writing it loses nothing."""

import json
import os
from unittest import mock

from effectgate.model.errors import CannotRun
from effectgate.suite.known import load_known, write_known
from tests.support import ProjectTest

TEAR = {"endpoint": "POST /pay", "verdict": "torn", "kept": ["a"], "missing": ["b"]}


def holding(entry):
    return json.dumps({"format": 1, "known": [entry]})


class KnownFileTest(ProjectTest):
    def test_each_mistake_is_named_with_its_place_and_remedy(self):
        for text, words in {
            "": "line 1, column 1: Expecting value; the file is empty, so restore or delete it",
            '{"format": 1, "known": [\n<<<<<<< HEAD\n': "line 2, column 1: Expecting value; finish the merge",
            '{"format": 2, "entries": []}': "format: format 2 is newer than format 1; upgrade effectgate",
            '{"known": []}': "the key 'format' is missing; add it",
            '{"format": 1, "cases": []}': "unknown key 'cases'",
            holding(TEAR | {"verdict": "tron"}): 'known[0].verdict: must be "wrong-response" or',
            holding(
                TEAR | {"functoin": "a.py:f"}
            ): "known[0]: unknown key 'functoin'; did you mean 'function'?",
            holding(TEAR | {"function": None}): "known[0].function: must be a string",
            holding({"endpoint": "a", "verdict": "torn"}): "known[0]: the key 'kept' is missing",
            holding(TEAR | {"cause": "guard"}): "known[0]: unknown key 'verdict'",
            holding({"endpoint": "a", "cause": "slow"}): 'known[0].cause: must be "unclear" or',
        }.items():
            with self.subTest(text), self.assertRaises(CannotRun) as caught:
                load_known(str(self.write("known.json", text)))
            self.assertIn(f"known.json: {words}", str(caught.exception))

    def test_a_write_that_fails_leaves_the_old_file_and_no_other(self):
        path = self.write("known.json", holding(TEAR))
        with mock.patch("os.fsync", side_effect=OSError), self.assertRaises(OSError):
            write_known(str(path), [])
        self.assertEqual((path.read_text(), os.listdir(self.folder)), (holding(TEAR), ["known.json"]))
