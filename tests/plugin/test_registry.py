"""Finding components by name, beside plugins that are broken in each way."""

import pytest

from imbframe.errors import UserError
from imbframe.plugin.registry import Registry
from tests.support.records import answer, make_engine, stream


def plugin(returns, hook="imbframe_classifiers", mark="@hookimpl"):
    imports = "from sklearn.naive_bayes import GaussianNB\nfrom imbframe.plugin import *"
    return f"{imports}\n{mark}\ndef {hook}():\n    return {returns}\n"


BAYES = "{'bayes': GaussianNB}"
BROKEN = {
    "import": ("import not_there", "cannot be imported: .*not_there"),
    "syntax": ("def f(:", "cannot be imported: SyntaxError"),
    "exit": ("raise SystemExit(3)", "cannot be imported: SystemExit"),
    "misspelt hook": (
        plugin("{}", hook="imbframe_clasifiers"),
        "no hook 'imbframe_clasifiers'. Did you mean 'imbframe_classifiers'",
    ),
    "no decorator": (plugin("{}", mark=""), "imbframe_classifiers lacks the decorator"),
    "no hook": ("x = 1", "implements none of the hooks"),
    "hook raises": (plugin("1 / 0"), "ZeroDivisionError"),
    "hook takes arguments": (plugin("{}").replace("():", "(registry):"), "registry"),
    "list": (plugin("[GaussianNB]"), "must return a dict"),
    "forgotten return": (plugin("None"), "must return a dict"),
    "instance": (plugin("{'mine': GaussianNB()}"), "'mine' must be a class"),
    "plus in a name": (plugin("{'a+b': GaussianNB}"), r"the name 'a\+b' must match"),
    "built-in's name": (plugin("{'ecisd': GaussianNB}"), "reuses the name 'ecisd' of imbframe"),
}


@pytest.mark.parametrize(("source", "report"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_named_and_spoils_nothing_else(install, cli, source, report):
    install("a-broken", source)
    install("b-sound", plugin(BAYES))
    registry = Registry()

    assert len(registry.problems) == 1
    with pytest.raises(UserError, match=f"No classifier is named 'mine'.*a-broken.*{report}"):
        registry.find("mine", "classifier")
    assert registry.find("ecisd").source == "imbframe"
    assert answer(make_engine(registry=registry, model=["bayes"]), stream(210))[-1]["version"] == 1
    for command, status in ((["list"], 0), (["check", "a-broken"], 1)):
        code, words = cli("plugins", *command)
        assert (code, "Plugin a-broken" in words) == (status, True)


def test_a_name_that_two_plugins_claim_belongs_to_neither(install):
    install("first", plugin(BAYES))
    install("second", plugin("{'bayes': GaussianNB, 'other': GaussianNB}"))
    registry = Registry()

    with pytest.raises(UserError, match=r"second reuses the name 'bayes' of first\. Uninstall"):
        registry.find("bayes")
    assert registry.find("other").source == "second"


def test_a_component_that_imports_late_fails_only_when_it_is_used(install, cli):
    install("lazy", plugin("{'gone': Component('not_there:Model'), 'bayes': GaussianNB}"))

    with pytest.raises(UserError, match=r"gone of lazy cannot be imported: .*not_there"):
        Registry().find("gone")
    assert "gone classifier lazy Cannot be imported" in cli("plugins", "list")[1]
    code, words = cli("plugins", "check", "lazy")
    assert (code, "ok bayes" in words, "gone fails building" in words) == (1, True, True)


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("ecsid", "classifier", "Did you mean 'ecisd'"),
        ("smote-tomec", "sampler", "Did you mean 'smote-tomek'"),
        ("zzz", "classifier", "See `imbframe plugins list`"),
        ("lightgbm", "classifier", "comes with the plugin imbframe-lightgbm"),
        ("adasyn", "sampler", "comes with the plugin imbframe-imblearn"),
        ("pca", "classifier", "pca is a selector, but stands where a classifier belongs"),
    ],
)
def test_an_unknown_name_points_somewhere(name, kind, message):
    with pytest.raises(UserError, match=message):
        Registry(installed=False).find(name, kind)


def test_a_plugin_is_selected_by_any_spelling_of_its_distribution(install):
    install("My_Plugin", plugin(BAYES))
    assert [entry.name for entry in Registry().select("my.plugin")] == ["bayes"]


def test_the_users_parameters_beat_the_engines_which_beat_the_defaults():
    component = Registry(installed=False).find("logreg").component
    made = component.build("logreg", {"C": 3}, {"C": 2, "random_state": 7, "chunk_size": 9})

    assert (made.C, made.random_state, made.max_iter) == (3, 7, 500)
    with pytest.raises(UserError, match=r"no parameter 'max_itre'\. Did you mean 'max_iter'"):
        component.build("logreg", {"max_itre": 1}, {})


def test_the_list_shows_kind_source_summary_and_on_request_parameters(install, cli):
    install("extra", plugin(BAYES))

    assert "bayes classifier extra Gaussian Naive Bayes" in cli("plugins", "list")[1]
    assert "var_smoothing 1e-09" in cli("plugins", "list", "bayes")[1]
    assert "url required" in cli("plugins", "list", "avro")[1]
