from collections import Counter

import jax
import numpy as np

from jaxrl_games.generation.sampler import Samples
from jaxrl_games.policies import failed_replies, reply_causes
from jaxrl_games.policies.failed_replies import Cause

STOP = 2


def test_each_sampled_reply_has_one_cause_and_a_move_made_before_the_cut_stands():
    # tokens, readable, legal
    rows = [
        ([7, STOP], True, True),
        ([7, 7, 7], True, True),
        ([STOP], False, False),
        ([7, 7, 7], False, False),
        ([7, 7, STOP], False, False),
        ([7, 7, 7], True, False),
        ([], False, False),
    ]
    texts, readable, legal = zip(*rows, strict=True)
    lengths = np.array(list(map(len, texts)))
    samples = Samples(np.array([[*text, 0, 0, 0][:3] for text in texts]), lengths, None, None)

    @jax.jit
    def counts(samples):
        written = reply_causes.of_samples(samples, [0, STOP])
        return reply_causes.counted(reply_causes.judged(written, np.array(readable), np.array(legal)), lengths > 0)

    causes = {"empty": 1, "cut_off": 1, "unreadable": 1, "illegal": 1}
    made = failed_replies.summary(reply_causes.as_tally(counts(samples)))
    assert made == {"replies": 6, "failed": 4, "causes": causes}


def test_a_tally_as_metrics_and_in_words():
    tally = Counter({Cause.NONE: 37, Cause.EMPTY: 2, Cause.TIMED_OUT: 1})
    assert failed_replies.figures(tally, "rival_") == {
        "rival_replies": 40,
        "rival_failed_replies": 3,
        "rival_failed_replies/empty": 2,
        "rival_failed_replies/timed_out": 1,
    }
    assert failed_replies.in_words(failed_replies.summary(tally)) == "3 of 40 replies failed (2 empty, 1 timed out)"
    assert failed_replies.figures(Counter()) == {}
