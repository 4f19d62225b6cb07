"""A function that we stand in for, and a module that we have loaded, look to the project as they did."""

import asyncio
import inspect
import sys
import unittest
import warnings

from effectgate.worker.patch.functions import replace
from tests.support import ATOMIC, ProjectTest


def recorded(calls):
    return lambda original: (
        lambda *args, **kwargs: (calls.append((args, kwargs)), original(*args, **kwargs))[1]
    )


class ReplacingTest(unittest.TestCase):
    def test_each_kind_of_parameter_is_kept_and_passed_on(self):
        calls, bonus = [], 100

        class Owner:
            @staticmethod
            def add(a, b=2, /, c=3, *rest, d: int, e=5, **more) -> int:
                return a + b + c + sum(rest) + d + e + sum(more.values()) + bonus

        before = inspect.getfullargspec(Owner.add), inspect.getsource(Owner.add)
        replace(Owner, "add", recorded(calls))
        self.assertEqual((inspect.getfullargspec(Owner.add), inspect.getsource(Owner.add)), before)
        self.assertEqual((Owner.add(1, d=4), Owner.add(1, 1, 1, 1, d=1, a=1)), (115, 111))
        self.assertEqual(calls[1], ((1, 1, 1, 1), {"d": 1, "e": 5, "a": 1}))

    def test_an_inherited_method_keeps_its_kind_and_its_base_is_left_alone(self):
        class Base:
            plain = lambda self, x: (type(self), x)  # noqa: E731
            of_the_class = classmethod(lambda cls, x: (cls, x))
            static = staticmethod(lambda x: (Leaf, x))

        class Middle(Base): ...

        class Leaf(Middle): ...

        for name in ("plain", "of_the_class", "static"):
            replace(Middle, name, recorded(calls := []))
            self.assertEqual(getattr(Leaf(), name)(1), (Leaf, 1))
            getattr(Base(), name)(2)
            self.assertEqual((len(calls), inspect.getfullargspec(getattr(Leaf(), name)).args[-1]), (1, "x"))

    def test_a_coroutine_stays_one_and_no_kind_of_function_warns(self):
        class Owner:
            async def awaited(self):
                return 1

            async def streamed(self):
                yield 1

        with warnings.catch_warnings():
            warnings.simplefilter("error")
            replace(Owner, "awaited", recorded(calls := []))
            replace(Owner, "streamed", recorded(calls))
        self.assertTrue(inspect.iscoroutinefunction(Owner.awaited))
        self.assertEqual((asyncio.run(Owner().awaited()), len(calls)), (1, 1))


class SuiteTest(ProjectTest):
    @unittest.skipIf(sys.version_info < (3, 14), "annotations are lazy from Python 3.14")
    def test_an_outside_call_may_have_an_annotation_that_is_never_imported(self):
        code = "def send(to: Customer) -> Receipt: 1 / 0\ndef act(db): both(db); send(1)"
        self.assert_passes(code, "effects", outside={"app.send": None})

    def test_a_projects_module_wins_over_a_standard_one_that_only_we_had_loaded(self):
        self.write("resource.py", "MINE = True")
        self.assert_passes("import resource; assert resource.MINE\n" + ATOMIC)

    def test_a_library_still_gets_the_standard_one(self):
        self.write("opcode.py", "raise ImportError('for the project alone')")
        self.assert_passes("import dis\n" + ATOMIC, "effects")
