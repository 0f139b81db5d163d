import random

from flowbound.core.wakes import refusal, responder


def test_no_order_of_wakes_makes_a_chain_longer_than_four_or_repeats_an_agent():
    chance, lengths = random.Random(3), set()
    for _ in range(500):
        chain = ["a"]
        for target in chance.choices("abcdefg", k=chance.randint(0, 12)):
            chain += [] if refusal(chain, target) else [target]
        assert len(chain) == len(set(chain))
        lengths.add(len(chain))
    assert lengths == {1, 2, 3, 4}


def test_the_responder_is_the_first_of_these_that_is_still_in_the_space():
    roster, subordinate = ["helper", "boss", "other"], {"helper"}
    assert responder(roster, "helper", "other", subordinate) == "helper"
    assert responder(roster, "gone", "other", subordinate) == "other"
    assert responder(roster, None, "gone", subordinate) == "boss"
    assert responder(roster, None, None, roster) == "helper"
    assert responder([], "gone", None, subordinate) is None
