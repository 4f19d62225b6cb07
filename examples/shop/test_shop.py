"""The suite as one test, for pytest or unittest. It needs effectgate installed."""

import unittest
from pathlib import Path

from effectgate import assert_atomic


class ShopTest(unittest.TestCase):
    def test_an_order_is_all_or_nothing(self) -> None:
        assert_atomic(Path(__file__).with_name("suite.json"), gate="races")
