"""Defines the conformance checks. A check's docstring is the remedy shown when it fails."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from inspect import getdoc
from time import time

import numpy as np

from imbframe.methods.base.tags import STREAM_METHODS
from imbframe.plugin.conformance.builders import EVENTS, STREAM, groups_of, make_events, run_group
from imbframe.plugin.conformance.subject import (
    CHUNK,
    Subject,
    all_equal,
    chunks,
    learn_chunks,
    make_rows,
    require,
    require_proba,
    round_trip,
)
from imbframe.plugin.features import Stream
from imbframe.plugin.hooks import CodecUnavailable, Token

Test = Callable[[Subject], None]

_CLASSIFIERS = ("classifier", "stream")
_FITTED = ("selector", *_CLASSIFIERS)
_ESTIMATORS = ("sampler", *_FITTED)
_SIZES = 100, 20  # two chunks


@dataclass(frozen=True)
class Check:
    """A named test, the roles of component that it applies to, and the remedy for a failure."""

    name: str
    roles: tuple[str, ...]  # component kinds, "stream" (stream learners), "mixed" (raw features)
    test: Test
    remedy: str


CHECKS: list[Check] = []


def _check(*roles: str) -> Callable[[Test], Test]:
    """Register the decorated function as a check of the components with these roles."""

    def add(test: Test) -> Test:
        remedy = " ".join((getdoc(test) or "").split())
        CHECKS.append(Check(test.__name__.replace("_", "-"), roles, test, remedy))
        return test

    return add


@contextmanager
def _given(what: str) -> Iterator[None]:
    """Add a description of the input to any exception raised in the block."""
    try:
        yield
    except Exception as error:
        error.add_note(f"given {what}")
        raise


@_check(*_ESTIMATORS)
def shapes(subject: Subject) -> None:
    """For two classes or more, fit_resample must return rows and their labels; transform a row
    for each row; and predict_proba a probability for each row and each of classes_."""
    for sizes in (_SIZES, (80, 25, 15)):
        with _given(f"{len(sizes)} classes"):
            subject.exercise(*make_rows(*sizes))


@_check(*_ESTIMATORS)
def seeding(subject: Subject) -> None:
    """Take a parameter named random_state, and draw every random number from it."""
    first, second = (subject.exercise(*make_rows(*_SIZES)) for _ in range(2))
    require(all_equal(first, second), "two runs with the same seed differ")


@_check(*_ESTIMATORS)
def input_unchanged(subject: Subject) -> None:
    """Copy X and y before changing them: other models are given the same arrays."""
    X, y = make_rows(*_SIZES)
    instance = subject.build()
    subject.exercise(X, y, instance)
    require(all_equal((X, y), make_rows(*_SIZES)), "learning changed X or y")
    if subject.entry.kind != "sampler":
        subject.apply(instance, X)
        require(all_equal((X, y), make_rows(*_SIZES)), "predicting changed X")


@_check(*_FITTED)
def pure_prediction(subject: Subject) -> None:
    """Change nothing in predict_proba or transform, not even a random generator: a restarted
    daemon does not replay earlier calls."""
    (X, y), (others, _) = make_rows(*_SIZES), make_rows(30, 30)
    model = subject.train(subject.build(), X, y)
    before = subject.apply(model, X)
    subject.apply(model, others)
    require(np.array_equal(before, subject.apply(model, X)), "a repeated prediction differs")
    if subject.role(model) == "stream":
        control = subject.train(subject.build(), X, y)
        later = [subject.apply(subject.train(each, X, y), X) for each in (model, control)]
        require(np.array_equal(later[0], later[1]), "it learns differently after it has predicted")


@_check(*_FITTED)
def batching(subject: Subject) -> None:
    """Compute each row's output from the fitted model, never from statistics of its batch: the
    daemon's batches depend on what each Kafka poll returns."""
    X, y = make_rows(*_SIZES)
    model = subject.train(subject.build(), X, y)
    in_parts = np.vstack([subject.apply(model, part) for part in np.split(X, [1, 2, 9])])
    together = subject.apply(model, X)
    require(np.allclose(in_parts, together, atol=1e-6), "a row's output depends on its batch")


@_check(*_ESTIMATORS)
def tiny_chunks(subject: Subject) -> None:
    """Handle very small classes, and keep every class: use fewer neighbours, folds or clusters,
    or return the rows unchanged."""
    for sizes, width in (((1, 1), 4), ((20, 1), 4), ((20, 3), 4), ((20, 10), 1)):
        with _given(f"classes of {sizes[0]} and {sizes[1]} rows in {width} columns"):
            subject.exercise(*make_rows(*sizes, width=width))


@_check("sampler", "stream")
def one_class_chunks(subject: Subject) -> None:
    """Expect chunks without a rare class, and classes that first appear late. partial_fit is not
    told the classes: classes_ must hold every class seen so far."""
    instance = subject.build()
    if subject.entry.kind == "sampler":
        subject.exercise(*make_rows(20), instance)
        return
    seen = []
    for sizes in ((0, CHUNK), (CHUNK - 9, 9), (CHUNK,), (CHUNK - 9, 0, 9), (CHUNK,)):
        X, y = make_rows(*sizes)
        seen.append(y)
        with _given(f"the classes {np.unique(y).tolist()} in chunk {len(seen)}"):
            instance.partial_fit(X, y)
            require_proba(instance, subject.apply(instance, X), len(X), np.concatenate(seen))


@_check(*_ESTIMATORS)
def string_labels(subject: Subject) -> None:
    """The engine's labels are always strings. Encode them with np.unique(y, return_inverse=True),
    return the original labels, and order predict_proba's columns as classes_."""
    X, codes = make_rows(*_SIZES)
    y, instance = np.array(["usual", "rare"])[codes], subject.build()  # not in sorted order
    subject.exercise(X, y, instance)
    if subject.entry.kind == "classifier":
        rare = subject.apply(instance, X)[:, list(instance.classes_).index("rare")]
        margin = rare[y == "rare"].mean() - rare[y == "usual"].mean()
        require(margin > -0.1, "the column of a class is higher for the rows of the other class")


@_check("mixed")
def mixed_input(subject: Subject) -> None:
    """Its tags declare missing values and categories. Handle NaN in any column and unseen values
    in the `categorical` columns, and invent no category; or drop the tags."""
    X, y = make_rows(*_SIZES)
    X[:, 0] = np.array([0.0, 7.0, 4e9])[np.arange(len(X)) % 3]
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    result = subject.exercise(X, y, subject.build(categorical=[0]))
    if subject.entry.kind == "sampler":
        require(np.isin(result[0][:, 0], X[:, 0]).all(), "fit_resample made up a category")


@_check("sampler", "selector", "classifier")
def pickling(subject: Subject) -> None:
    """It is fitted in another process, so it must pickle, before and after. Keep no lambda, local
    class, lock or open file in it."""
    X, y = make_rows(*_SIZES)
    instance = pickle.loads(pickle.dumps(subject.build()))
    subject.exercise(X, y, instance)
    copy = pickle.loads(pickle.dumps(instance))
    if subject.entry.kind != "sampler":
        equal = np.array_equal(subject.apply(instance, X), subject.apply(copy, X))
        require(equal, "its pickled copy predicts differently")


@_check("classifier")
def stream_methods(subject: Subject) -> None:
    """A stream learner needs partial_fit, get_state and set_state. With fewer it is refitted from
    scratch each chunk: add the rest, or remove get_state and set_state."""
    instance = subject.build()
    missing = [name for name in STREAM_METHODS if not hasattr(instance, name)]
    require({"get_state", "set_state"} <= set(missing), f"it lacks {' and '.join(missing)}")


@_check("stream")
def plain_state(subject: Subject) -> None:
    """State is saved without pickle. Return only dicts, lists, strings, numbers, None and arrays
    of numbers or text. In place of a random generator, keep a seed and a count of chunks."""
    round_trip(subject.train(subject.build(), *make_rows(*_SIZES)).get_state())


@_check("stream")
def restoring(subject: Subject) -> None:
    """get_state must return all that later predictions depend on, counters and seeds too, and
    set_state must put it all back into a new object."""
    X, y = make_rows(5 * CHUNK, CHUNK)
    parts = chunks(X, y)
    model, restored = learn_chunks(subject.build(), parts[:3]), subject.build()
    restored.set_state(round_trip(model.get_state()))
    for count in range(4):
        outputs = [(subject.apply(each, X), each.classes_) for each in (model, restored)]
        require(all_equal(*outputs), f"a restored copy diverges after {count} more chunks")
        for each in (model, restored):
            learn_chunks(each, parts[3 + count :][:1])


@_check("feature builder")
def any_stream(subject: Subject) -> None:
    """groups must take a stream that lacks any kind of field, and give each feature a name of its
    own that stays the same. Loop over the stream's lists, instead of indexing them."""
    groups_of(subject, Stream(half_lives=STREAM.half_lives))
    first, second = ([n for g in groups_of(subject) for n in g.features] for _ in range(2))
    require(first == second, "its features' names change from one call to the next")
    require(len(set(first)) == len(first), "two of its features have one name")


@_check("feature builder")
def point_in_time(subject: Subject) -> None:
    """A record's features may depend only on itself and on earlier events. Take the events one by
    one, and keep all that is remembered in the profiles."""
    events = make_events()
    for group in groups_of(subject):
        whole, single = run_group(group, events), run_group(group, events, range(1, EVENTS))
        is_same = np.array_equal(whole, single, equal_nan=True)
        require(is_same, f"{group.features[0]!r} depends on how the events are batched")


@_check("feature builder")
def repeats(subject: Subject) -> None:
    """A repeated record has the weight 0. Give it features, but leave the profiles as they are."""
    events = make_events()
    is_new = events.weights != 0
    for group in groups_of(subject):
        with_repeats = run_group(group, events)[is_new[~events.is_label]]
        is_same = np.array_equal(with_repeats, run_group(group, events[is_new]), equal_nan=True)
        require(is_same, f"{group.features[0]!r} counts a repeated record")


@_check("codec")
def bad_payloads(subject: Subject) -> None:
    """decode must return a dict, or raise ValueError, which makes the message a dead letter."""
    codec = subject.build()
    for payload in (b"", b"\xff\xfe\xfd" * 7, b"[1, 2]", b"7", b'{"a": ', b"a,b\n"):
        with _given(repr(payload)), suppress(ValueError, CodecUnavailable):
            record = codec.decode(payload)
            require(isinstance(record, dict), f"decode returned {record!r}")


@_check("token provider")
def gives_a_token(subject: Subject) -> None:
    """token must return a Token: its text, and its expiry in seconds since 1970."""
    value, expires_at, _ = Token(*subject.build().token())
    require(isinstance(value, str) and value, "the token is empty, or not text")
    require(0 < expires_at - time() < 10 * 365 * 86_400, f"the token expires at {expires_at}")
