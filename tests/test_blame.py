"""What a finding lists as missing, on values alone."""

import unittest

from values import TABLE, history, state

from effectgate.judge.baseline import learn
from effectgate.judge.blame import missing_from
from effectgate.model.state import Table
from effectgate.report import phrases

KEYED = Table(("id", "n"), primary_key=(0,), ordinary=True)


def missing(left, meant, table=KEYED):
    """Each state is its removed rows and its added ones."""
    left, meant = (state(*added, removed=removed, table=table) for removed, added in (left, meant))
    masks = learn([history(after=meant)]).masks["yes"]
    return list(phrases.changes(missing_from(left, meant, masks)))


class MissingTest(unittest.TestCase):
    def test_what_was_made_is_not_missing(self):
        left, meant = ([(1, 10)], [(1, 9)]), ([(1, 10), (2, 10)], [(1, 9), (2, 11)])
        self.assertEqual(missing(left, meant), ["t  2: n 10 -> 11"])

    def test_a_row_that_was_only_updated_is_still_to_be_deleted(self):
        left, meant = ([(1, 10), (2, 10)], [(1, 0)]), ([(1, 10), (2, 10)], [])
        self.assertEqual(missing(left, meant), ["t  deleted (1, 10)"])

    def test_a_row_that_was_updated_halfway_is_still_to_be_updated(self):
        self.assertEqual(missing(([(1, 10)], [(1, 9)]), ([(1, 10)], [(1, 8)])), ["t  1: n 10 -> 8"])

    def test_a_row_that_was_deleted_is_still_to_be_added(self):
        self.assertEqual(missing(([(1, 10)], []), ([(1, 10)], [(1, 8)])), ["t  added (1, 8)"])

    def test_without_a_key_no_row_stands_for_another(self):
        self.assertEqual(missing(([10], [9]), ([10], [8]), TABLE), ["t  added (8)"])
