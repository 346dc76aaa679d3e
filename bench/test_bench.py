"""The benchmark's arithmetic: python3 -m unittest discover bench"""

import unittest

from generators import SECONDS, holds, p99_lateness_ms
from soak import is_flat, medians
from table import cell, judge

RATE = 1000
ON_TIME = [5_000_000 + 1000 * turn for turn in range(RATE * SECONDS)]


class Lateness(unittest.TestCase):
    def test_a_herd_that_starts_late_is_late(self) -> None:
        self.assertEqual(p99_lateness_ms(ON_TIME, [at + 30_000 for at in reversed(ON_TIME)]), 30)

    def test_an_even_stream_holds(self) -> None:
        self.assertTrue(holds(RATE, ON_TIME))

    def test_a_stream_that_stalls_and_catches_up_does_not_hold(self) -> None:
        self.assertFalse(holds(RATE, [6_050_000 if 6_000_000 <= at < 6_050_000 else at for at in ON_TIME]))

    def test_a_stream_that_drops_requests_does_not_hold(self) -> None:
        self.assertFalse(holds(RATE, ON_TIME[:1000] + ON_TIME[1015:]))
        self.assertFalse(holds(RATE, ON_TIME[:1000]))

    def test_a_stream_at_a_lower_rate_does_not_hold(self) -> None:
        self.assertFalse(holds(RATE, [round(at * 1.02) for at in ON_TIME]))


class Table(unittest.TestCase):
    def test_a_ratio_is_of_medians(self) -> None:
        self.assertEqual(judge([1, 2, 90], [50, 50, 1], "≤ 1/20"), ("1/25", "yes"))
        self.assertEqual(judge([29], [10], "≥ 3"), ("2.9", "**no**"))
        self.assertEqual(judge([10], [10], "< 1"), ("1", "**no**"))

    def test_what_was_not_measured_meets_no_target(self) -> None:
        self.assertEqual(judge([1], [], "≤ 2"), ("", ""))
        self.assertEqual(cell([1, 3], "ms", 5), "2 ms (1–3, 2 of 5 rounds)")


class Soak(unittest.TestCase):
    def test_filling_up_and_spikes_are_flat_but_a_leak_is_not(self) -> None:
        filling = [(at, 900.0 if at % 10 == 0 else min(at, 200)) for at in range(1000)]
        self.assertTrue(is_flat(medians(filling, 1000), slack=2))
        self.assertFalse(is_flat(medians([(at, 200 + at / 20) for at in range(1000)], 1000), slack=2))

    def test_an_instance_that_fell_silent_is_not_flat(self) -> None:
        self.assertFalse(is_flat(medians([(at, 200) for at in range(700)], 1000), slack=2))
