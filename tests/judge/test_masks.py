"""Values that vary, on values alone."""

import base64
import pickle
import random
import unittest
import uuid

from effectgate.judge.masks.compare import learn_masks
from effectgate.model.history import Run
from effectgate.model.state import Cell, Part, State, Table
from effectgate.model.words import DAY, words_of
from tests.values import CLOCK, NOW, TABLE, T, change, state

A, B, C, D = "3f9a1c77d2e04b65", "b81e5d09aa47c3f2", "0c6b72e9f1d85a34", "e47d20b8c95f6a13"
U, VOLATILE, CLOCKED = Part(None, "u"), TABLE._replace(volatile=(0,)), TABLE._replace(clocked=(0,))


def masks_of(states, held=(), others=()):
    return learn_masks([[Run((), s) for s in states]], frozenset(held), CLOCK, [Run((), s) for s in others])


def matching(values, clean, held=(), **more):
    """Those of the values that match the clean ones. None if the clean ones do not match each other."""
    states, tried = ([state(value, **more) for value in some] for some in (clean, values))
    masks = masks_of(states, held, tried)
    (key, *differing) = set(map(masks.key, states))
    return None if differing else [value for value, s in zip(values, tried) if masks.key(s) == key]


class TimeTest(unittest.TestCase):
    def test_each_format_is_read(self):
        texts = [
            "2027-01-15 08:00:02",
            "2027-01-15T08:00:02.123456Z",
            "2027-01-15T04:30:02-03:30",
            "08:00:02",
        ]
        texts += [
            "2027-01-15 08:00",
            "2027-01-15 08:00:02,120",
            "2027-01-15",
            "20270115080002",
            "20270115-080002",
            "2461420.83336",
        ]
        texts += [str(NOW + 2), f"{NOW + 2}.5", f"{NOW + 2}000", f"{NOW + 2}000000000"]
        self.assertEqual([text for text in texts if not CLOCK.is_current(text)], [])
        others = ["2027-01-15 08:00:20", "2027-01-14", "07:59:00", "2027-13-15", str(NOW + 60), "now", "800"]
        self.assertEqual(list(filter(CLOCK.is_current, others)), [])
        self.assertTrue(CLOCK._replace(utc_offset=3600).is_current("2027-01-15 09:00:02"))

    def test_a_text_is_split_around_its_timestamps_and_not_inside_a_token(self):
        words = words_of(Cell("text", '{"at":"2027-01-15 08:00:02+01:00","url":"/r?t=a-b_c+d/e=="}'))
        self.assertLessEqual({"2027-01-15 08:00:02+01:00", "a-b_c+d/e=="}, set(words))

    def test_a_replaced_time_that_one_group_of_runs_shows_to_vary_is_masked_in_all(self):
        early, late = (Run((), state(NOW + DAY + tick, removed=[NOW + tick])) for tick in (0, 1))
        masks = learn_masks([[early, early], [early, late]], frozenset(), CLOCK)
        self.assertEqual(masks.key(early.state), masks.key(late.state))

    def test_a_time_matches_only_within_the_runs_length(self):
        due = NOW + 30 * DAY
        self.assertEqual(matching([due + 5, due + 60, due + 30 * DAY, NOW, 0], [due, due + 1]), [due + 5])

    def test_midnight_is_a_tick_like_any_other(self):
        self.assertEqual(matching(["2027-01-16", "2027-02-15"], ["2027-01-15", "2027-01-16"]), ["2027-01-16"])
        self.assertEqual(matching(["00:00:02", "00:10:00"], ["23:59:59", "00:00:00"]), ["00:00:02"])

    def test_a_clock_default_masks_the_current_time_and_nothing_else(self):
        values = ["2027-01-15 08:00:04", "2030-01-01 08:00:00", "never"]
        self.assertEqual(matching(values, ["2027-01-15 08:00:00"] * 2, table=CLOCKED), values[:1])

    def test_the_time_that_the_setup_wrote_is_not_the_calls(self):
        self.assertEqual(matching([NOW, NOW + 3], [NOW + 1, NOW + 2], removed=[NOW]), [NOW + 3])


class TokenTest(unittest.TestCase):
    def test_a_short_salt_may_have_a_letter_that_no_clean_run_showed(self):
        salted, spoilt = f"1$z${C}{D}", f"1$z${C}pendingpendingzz"
        self.assertEqual(matching([salted, spoilt], [f"1$I${A}{B}", f"1$7${B}{C}"]), [salted])

    def test_a_token_matches_only_one_of_its_shape(self):
        self.assertEqual(matching([C, "pending", "", None, 0, "0" * 16, C * 2, "z" + C[1:]], [A, B]), [C])

    def test_a_word_that_comes_twice_is_no_token(self):
        self.assertEqual(matching(["pending", "pending", "kq7w2zx"], ["x81kq2m", "9zr4tw0"]), ["kq7w2zx"])
        self.assertIsNone(matching([], ["approved", "declined", "approved"]))

    def test_the_fixed_parts_of_a_token_count(self):
        values = [f"img/{C}.png", f"tmp/{C}.png", f"img/{C}.tmp"]
        self.assertEqual(matching(values, [f"img/{A}.png", f"img/{B}.png"]), values[:1])

    def test_so_does_a_serial_number_inside_it(self):
        values = [f"INV-1-{C}", f"INV-2-{C}"]
        self.assertEqual(matching(values, [f"INV-1-{A}", f"INV-1-{B}"]), values[:1])
        self.assertEqual(matching(values, [f"INV-1-{A}", f"INV-1-{B}"], table=VOLATILE), values)

    def test_a_token_of_the_start_is_compared_as_it_is(self):
        self.assertEqual(matching([C, D], [A, B], held=[D]), [C])
        self.assertEqual(matching([C, D], [A, B], removed=[D], table=VOLATILE), [C])

    def test_a_token_on_which_clean_runs_agree_is_compared_as_it_is(self):
        masks = masks_of([state(A, D), state(B, D)])
        self.assertEqual([masks.key(state(C, x)) == masks.key(state(A, D)) for x in (D, B)], [True, False])

    def test_the_other_words_of_a_text_are_compared(self):
        values = [f'{{"items":[{items}],"at":{NOW + 2.25}}}' for items in ("1", "1,1", "2")]
        self.assertEqual(
            matching(values, [f'{{"items":[1],"at":{NOW + n}}}' for n in (0.5, 1.5)]), values[:1]
        )

    def test_a_token_must_occur_in_the_same_places(self):
        def order(id, item_of):
            return State({T: change([id]), U: change([item_of] if item_of else [])}, {})

        masks = masks_of([order(A, A), order(B, B)])
        self.assertEqual([masks.key(order(C, x)) == masks.key(order(A, A)) for x in (C, D)], [True, False])
        missing = [sorted(masks.extent(order(C, x), order(A, A)).missing) for x in (None, D)]
        self.assertEqual(missing, [["u"], ["t", "u"]])

    def test_items_may_not_swap_their_orders(self):
        def orders(one, two, first, second):
            pairs = Table(("id", "name"))
            rows = [(one, "ann"), (two, "bo")], [(first, "tea"), (second, "jam")]
            return State({part: change(some, table=pairs) for part, some in zip((T, U), rows)}, {})

        masks = masks_of([orders(A, B, A, B), orders(C, D, C, D)])
        self.assertEqual(masks.key(orders(D, A, D, A)), masks.key(orders(A, B, A, B)))
        self.assertNotEqual(masks.key(orders(D, A, A, D)), masks.key(orders(A, B, A, B)))

    def test_a_token_that_two_runs_share_may_repeat_or_not(self):
        stamps = [f"INV-20270115-08000{n}" for n in range(4)]
        masks = masks_of([state(stamps[n], stamps[n]) for n in (0, 1, 1)])
        self.assertEqual(masks.key(state(*stamps[2:])), masks.key(state(stamps[0], stamps[0])))

    def test_what_is_never_learned(self):
        pickles = [pickle.dumps({"items": ["tea"], "at": NOW + n}) for n in (0, 1)]
        for clean, removed in (
            ([523417, 918263], [1000]),
            ([1, 2], []),
            (["red", "blue"], []),
            (pickles, []),
        ):
            self.assertIsNone(matching([], clean, removed=removed), clean)
        carts = [base64.b64encode(b'{"count": 1, "at": %f}' % (NOW + n)).decode() for n in (0.25, 1.5)]
        self.assertIsNone(matching([], carts))
        self.assertEqual(matching([734902], [523417, 918263], removed=[None]), [734902])

    def test_every_usual_token_matches_after_as_many_clean_runs_as_confirm_a_finding(self):
        chance = random.Random(5)
        makers = [
            lambda: str(uuid.UUID(int=chance.getrandbits(128))),
            lambda: chance.randbytes(4).hex(),
            lambda: base64.urlsafe_b64encode(chance.randbytes(8)).decode().rstrip("="),
            lambda: "pbkdf2$600000$" + base64.b64encode(chance.randbytes(32)).decode(),
            lambda: "ORD-" + "".join(chance.choices("ABCDEFGHJKLMNPQRSTUVWXYZ23456789", k=6)),
            lambda: f"{chance.randrange(10**6):06}",
            lambda: f"{chance.getrandbits(64):x}",
            lambda: (
                "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4ifQ." + base64.b64encode(chance.randbytes(32)).decode()
            ),
            lambda: "1-" + base64.urlsafe_b64encode(chance.randbytes(9)).decode() + "-1.png",
            lambda: chance.getrandbits(63),
            lambda: chance.getrandbits(32),
            lambda: chance.randbytes(16),
            chance.random,
        ]
        for make in makers * 10:
            clean, values = [make() for _ in range(9)], [make() for _ in range(20)]
            self.assertEqual(matching(values, clean), values, clean)


class VolatileTest(unittest.TestCase):
    def test_it_masks_numbers_that_no_clean_run_shows_to_vary(self):
        self.assertEqual(matching([0.2, 3, None], [0.0, 0.0], table=VOLATILE), [0.2])
        values = ["try 2 of ORD-0002", "failed 2 of ORD-0002"]
        self.assertEqual(matching(values, ["try 1 of ORD-0001"] * 2, table=VOLATILE), values[:1])

    def test_it_still_tells_one_time_from_another(self):
        due = NOW + 30 * DAY
        self.assertEqual(matching([due + 1, due + 30 * DAY], [due, due], table=VOLATILE), [due + 1])

    def test_it_masks_all_of_a_value_that_varies_in_other_ways_unless_that_is_unchanged(self):
        values = ["green", "old", "", 1]
        self.assertEqual(matching(values, ["red", "blue"], removed=["old"], table=VOLATILE), ["green"])
