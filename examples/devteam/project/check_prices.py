import unittest

from prices import discounted


class Discounts(unittest.TestCase):
    def test_a_quarter_off(self):
        assert discounted(2000, 25) == 1500

    def test_nothing_off(self):
        assert discounted(2000, 0) == 2000


if __name__ == "__main__":
    unittest.main()
