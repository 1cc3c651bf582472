"""Every built-in passes the kit, and each check catches a component that is made to fail it."""

from types import SimpleNamespace

import numpy as np
import pytest

from imbframe.errors import UserError
from imbframe.packing import pack
from imbframe.plugin import hookimpl
from imbframe.plugin.conformance import Nonconformance, cases
from imbframe.plugin.conformance.case import failures
from imbframe.plugin.conformance.checks import CHECKS
from imbframe.plugin.conformance.subject import round_trip
from imbframe.plugin.registry import HOOKS, Registry
from tests.plugin import broken
from tests.support.servers import free_port

BUILT_INS = Registry(installed=False)

# The kind, the check that must fail, and words of its message: what was seen, then the remedy.
FAULTS = {
    broken.OneColumn: ("classifier", "shapes", r"\(120,\), not \(120, 2\).*each of classes_"),
    broken.Margins: ("classifier", "shapes", "not probabilities"),
    broken.TwoClassesOnly: ("classifier", "shapes", "given 3 classes"),
    broken.LabelsLeftBehind: ("sampler", "shapes", r"made \(240, 4\) and \(120,\)"),
    broken.KeepsNothing: ("selector", "shapes", r"transform made \(120, 0\)"),
    broken.Unseeded: ("classifier", "seeding", "differ.*random_state"),
    broken.CentresInPlace: ("classifier", "input-unchanged", "learning changed X.*Copy"),
    broken.ClipsInPlace: ("classifier", "input-unchanged", "predicting changed X.*Copy"),
    broken.LearnsFromQueries: ("classifier", "pure-prediction", "prediction differs.*Change no"),
    broken.CountsQueries: ("classifier", "pure-prediction", "learns differently"),
    broken.ScalesByBatch: ("classifier", "batching", "depends on its batch.*never from statistics"),
    broken.NeedsSixRows: ("classifier", "tiny-chunks", "too few neighbours.*1 and 1 rows.*fewer"),
    broken.DropsLoneRows: ("sampler", "tiny-chunks", r"\[0, 1\] into \[\].*keep every class"),
    broken.ClassesOfFirstChunk: ("classifier", "one-class-chunks", "chunk 2.*first appear late"),
    broken.NeedsTwoClasses: ("sampler", "one-class-chunks", "IndexError.*without a rare class"),
    broken.IntegerLabels: ("classifier", "string-labels", "ValueError.*always strings"),
    broken.ColumnsByFrequency: ("classifier", "string-labels", "other class.*columns as classes_"),
    broken.AveragesCategories: ("sampler", "mixed-input", "made up a category.*drop the tags"),
    broken.HoldsALock: ("classifier", "pickling", "cannot pickle.*Keep no lambda"),
    broken.NoSetState: ("classifier", "stream-methods", "lacks set_state.*add the rest"),
    broken.ObjectInState: ("classifier", "plain-state", r"\['inner'\]\[0\] .* GaussianNB.*only"),
    broken.ForgetsItsCount: ("classifier", "restoring", "after 1 more chunks.*counters"),
    broken.NeedsAnEntity: ("feature builder", "any-stream", "IndexError.*Loop over"),
    broken.CentresByBatch: ("feature builder", "point-in-time", "'centred' depends.*one by one"),
    broken.CountsRepeats: ("feature builder", "repeats", "'seen' counts a repeated.*weight 0"),
    broken.AnyJson: ("codec", "bad-payloads", r"returned \[1, 2\].*must return a dict"),
    broken.RaisesIndexError: ("codec", "bad-payloads", "IndexError.*given b''.*raise ValueError"),
    broken.ExpiresInMilliseconds: ("token provider", "gives-a-token", "expires at.*in seconds"),
}


def cases_for(kind, factory):
    registry = Registry(installed=False)
    hook = {name: hookimpl(lambda: {"mine": factory}) for name in HOOKS if HOOKS[name] == kind}
    registry.register(SimpleNamespace(**hook), "a-plugin")
    return cases("a-plugin", registry=registry)


@pytest.mark.parametrize("name", [entry.name for entry in BUILT_INS])
def test_a_built_in_passes_every_check(name, tmp_path):
    nowhere = {"url": f"http://127.0.0.1:{free_port()}"}  # no payload gets as far as a schema
    (token := tmp_path / "token").write_text("a.b.c")
    parameters = dict.fromkeys(("avro", "json-schema", "protobuf"), nowhere)
    parameters["token-file"] = {"path": token}
    found = cases(name, parameters, BUILT_INS)
    assert found
    assert list(failures(found)) == []


@pytest.mark.parametrize(
    ("kind", "factory"),
    [
        ("classifier", broken.Refitted),
        ("classifier", broken.Streaming),
        ("sampler", broken.Doubling),
    ],
)
def test_the_components_that_the_broken_ones_derive_from_pass(kind, factory):
    assert list(failures(cases_for(kind, factory))) == []


@pytest.mark.parametrize("factory", FAULTS, ids=lambda factory: factory.__name__)
def test_a_fault_is_found_and_its_remedy_told(factory):
    kind, check, message = FAULTS[factory]
    (case,) = (case for case in cases_for(kind, factory) if case.check == check)
    with pytest.raises(Nonconformance, match=f"^mine fails {check}: .*{message}"):
        case.run()


def test_every_check_has_a_component_that_fails_it():
    assert {check for _, check, _ in FAULTS.values()} == {check.name for check in CHECKS}


def test_there_is_never_an_empty_list_of_cases(install):
    install("mine", "import not_there")
    for name, message in [("mine", "cannot be imported"), ("zz", "No comp"), ("avro", "needs url")]:
        with pytest.raises(UserError, match=message):
            cases(name)


def test_the_command_fails_with_the_remedy_and_names_what_it_skips(install, cli):
    install(
        "mine",
        """
        from imbframe.plugin import hookimpl
        from tests.plugin.broken import Refitted, Unseeded

        @hookimpl
        def imbframe_classifiers():
            return {"good": Refitted, "bad": Unseeded, "needy": lambda key: Refitted()}
        """,
    )
    assert cli("plugins", "check", "good") == (0, "ok good passes 9 of 9 checks")
    code, words = cli("plugins", "check", "mine")
    assert code == 1
    assert "FAIL bad fails seeding: two runs with the same seed differ. Take a parameter" in words
    assert "ok good" in words
    assert "skip needy needs key" in words


@pytest.mark.parametrize(
    "state",
    [np.array([None]), np.random.default_rng(0).bit_generator.state, {"f": len}, np.complex64(1)],
)
def test_the_kit_refuses_a_state_that_a_checkpoint_cannot_hold(state):
    with pytest.raises((TypeError, OverflowError)):
        pack(state)
    with pytest.raises(Nonconformance, match=r"^state"):
        round_trip(state)
