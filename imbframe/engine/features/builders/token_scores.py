"""Free text and categories as the score of an online logistic regression over hashed tokens."""

from collections.abc import Callable, Iterator
from functools import partial
from zlib import crc32

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles, kernel
from imbframe.plugin.features import WHOLE_STREAM, Events, FeatureGroup, Profiles, Stream, Wording
from imbframe.values.hashing import MULTIPLIER
from imbframe.values.tokens import TOKEN_BITS

_MOST_TEXTS, _MOST_CATEGORIES, _CATEGORY_BITS = 4, 32, 14
_PRIOR_PRECISION, _LARGEST_PRECISION = 0.3, 300.0  # of a weight; the bound lets it follow a drift


class TokenScores:
    """The log odds of each rare class by a text's words, and by all categories together."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        categories = sorted(stream.categories[:_MOST_CATEGORIES])
        together = ", ".join([*categories[:3], *["others"] * bool(categories[3:])]) + " together"
        for code, label in enumerate(stream.classes):
            for name in stream.texts[:_MOST_TEXTS]:
                wording = Wording((name,), partial(_sentence, f"the words of {name}", label))
                yield FeatureGroup(
                    [feature := f"score of {name} for label {label}"],
                    partial(_scores, code, partial(Events.tokens, name=name)),
                    {WHOLE_STREAM: _model(TOKEN_BITS)},
                    uses_labels=True,
                    is_slow=True,
                    use="default",
                    wordings={feature: wording},
                )
            if len(categories) > 1:
                describe = partial(_sentence, together, label)
                yield FeatureGroup(
                    [feature := f"score of the categories for label {label}"],
                    partial(_scores, code, partial(_category_tokens, categories)),
                    {WHOLE_STREAM: _model(_CATEGORY_BITS)},
                    uses_labels=True,
                    is_slow=True,
                    wordings={
                        feature: Wording(tuple(categories), describe, "with other categories")
                    },
                )


def _sentence(subject: str, label: str, score: float, typical: float) -> str:
    return f"{subject} resemble those of records labelled {label}" if score > typical else ""


def _model(bits: int) -> np.dtype[np.void]:
    """For each token, its weight and the precision that labels have added. Token 0 is the bias."""
    return np.dtype([("tokens", "f4", (1 << bits, 2))])


def _category_tokens(names: list[str], events: Events) -> Ints:
    values = np.column_stack([events.values(name) for name in names])
    salts = np.array([crc32(name.encode(errors="replace")) for name in names])
    bits = np.nan_to_num(values + 0.0, nan=-np.inf).view(np.int64)
    hashes = ((bits >> 32) + bits + salts) * MULTIPLIER
    tokens: Ints = np.maximum(hashes >> 40 & ((1 << _CATEGORY_BITS) - 1), 1)
    return tokens


def _scores(
    code: int, tokenize: Callable[[Events], Ints], events: Events, whole: Profiles
) -> Singles:
    labels = events.is_label, events.classes == code, events.weights
    return _update(tokenize(events), *labels, whole.table["tokens"][0])


@kernel
def _update(
    tokens: Ints, is_label: Bools, is_positive: Bools, weights: Floats, model: Singles
) -> Singles:
    """Bayesian logistic regression with a diagonal Laplace approximation: one Newton step a label.

    A label that is taken back is not unlearned, but outweighed by the one that corrects it.
    """
    out = np.empty((len(tokens), 1), np.float32)
    for i in range(len(tokens)):
        own = tokens[i, : np.count_nonzero(tokens[i])]
        score, variance = np.float64(model[0, 0]), 1 / (_PRIOR_PRECISION + model[0, 1])
        for token in own:
            score += model[token, 0]
            variance += 1 / (_PRIOR_PRECISION + model[token, 1])
        moderation = 1 / np.sqrt(1 + np.pi * variance / 8)
        out[i, 0] = score * moderation if len(own) else np.nan
        if is_label[i] and weights[i] > 0 and len(own):
            p = 1 / (1 + np.exp(-score * moderation))
            step = (is_positive[i] - p) * moderation
            curvature = p * (1 - p) * moderation**2
            for k in range(len(own) + 1):
                token = own[k - 1] if k else 0
                model[token, 0] += step / (_PRIOR_PRECISION + model[token, 1])
                model[token, 1] = min(model[token, 1] + curvature, _LARGEST_PRECISION)
    return out
