"""What a finding blames and lists as missing, on values alone."""

import unittest

from effectgate.judge.baseline import learn
from effectgate.judge.blame import commits_to_blame, missing_from
from effectgate.model.state import Part, Table
from effectgate.model.statement import Statement
from effectgate.report import phrases
from tests.values import AFTER, BEFORE, OK, TABLE, WRITE, history, state, trial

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


def blamed(statements, left):
    return commits_to_blame(trial(OK._replace(statements=statements), left))


class BlameTest(unittest.TestCase):
    OTHER = WRITE._replace(number=2, commits=frozenset(["other"]))

    def test_the_commit_of_the_changed_table_is_blamed(self):
        self.assertEqual(blamed([self.OTHER, WRITE], AFTER), [WRITE])
        self.assertEqual(blamed([self.OTHER, WRITE], state(1, part=Part("b.db", "t"))), [WRITE])

    def test_every_commit_is_blamed_when_no_table_matches(self):
        self.assertEqual(blamed([Statement(1, "SELECT"), self.OTHER], AFTER), [self.OTHER])

    def test_none_is_blamed_when_nothing_changed(self):
        self.assertEqual(blamed([WRITE], BEFORE), [])
