import random

from jaxrl_games.data import splits


def test_a_test_split_that_the_hash_leaves_empty_takes_every_second_validation_game():
    assert splits.divided([0.06, 0.5, 0.07, 0.08]) == {"train": [1], "validation": [0, 3], "test": [2]}


def test_ten_games_are_enough_to_hold_some_out_and_copies_of_a_game_stay_together():
    draw = random.Random(0)
    for _ in range(300):
        games = [splits.share_of(draw.randbytes(8)) for _ in range(draw.randint(1, 40))]
        shares = games + draw.choices(games, k=10)
        divided = splits.divided(shares)
        assert sorted(number for split in divided.values() for number in split) == list(range(len(shares)))
        assert sum(len({shares[number] for number in split}) for split in divided.values()) == len(games)
        assert divided["train"] and all(divided.values()) and (len(divided) == 3 or len(games) < 10)
