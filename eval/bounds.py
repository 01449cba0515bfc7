"""What a game says of its results before it is played, as the intervals need it."""

from collections.abc import Mapping

from envs_jax.protocol import Bounded, Swinging
from eval.statistics import SHARE, UNKNOWN, Bounds
from jaxrl_games.games.protocol import TextGame

TOTAL = "total"  # the sum of a position's terms, but for those in points


def of_game(game: TextGame) -> dict[str, Bounds]:
    """By name: the reward, the outcomes, and the terms that judge a reply, each of which is scored from 0 to 1."""
    rules = game.rules
    terms = game.reply_terms + game.move_terms
    known = dict.fromkeys(terms, SHARE)
    if len(terms) > 1:
        known[TOTAL] = Bounds(0, len(terms))
    if isinstance(rules, Bounded):
        known |= {name: Bounds(float(low), float(high)) for name, (low, high) in rules.result_bounds.items()}
    if isinstance(rules, Swinging):
        known |= {name: known.get(name, UNKNOWN)._replace(swing=swing) for name, swing in rules.result_swings.items()}
    return known


def of_sum(weights: Mapping[str, float], known: Mapping[str, Bounds]) -> Bounds:
    """Of the sum of the named results, each times its weight."""
    low = high = swing = 0.0
    for name, weight in weights.items():
        if weight:
            each = known.get(name, UNKNOWN)
            low += min(weight * each.low, weight * each.high)
            high += max(weight * each.low, weight * each.high)
            swing += abs(weight) * each.swing
    return Bounds(low, high, swing)
