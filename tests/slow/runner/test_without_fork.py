"""Every kind of trial again, with a new interpreter for each call."""

from tests.runner import test_trials


class WithoutForkTest(test_trials.TrialTest):
    environment = (("EFFECTGATE_NO_FORK", "1"),)
