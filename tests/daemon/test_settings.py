import json
import logging

import pytest

from imbframe.daemon import logs
from imbframe.daemon.settings import load_settings
from imbframe.errors import UserError


@pytest.fixture
def toml(tmp_path):
    def write(text):
        (path := tmp_path / "settings.toml").write_text(text)
        return path

    return write


def test_flags_beat_variables_which_beat_the_file(toml, monkeypatch):
    file = toml('chunk = 10\nlabel = "file"\nid = "file"\n[late_labels]\nmax_age = "2d"')
    monkeypatch.setenv("IMBFRAME_LABEL", "variable")
    monkeypatch.setenv("IMBFRAME_ID", "variable")
    monkeypatch.setenv("IMBFRAME_MODEL", "ecisd, logreg")
    monkeypatch.setenv("IMBFRAME_LATE_LABELS__MAX_ROWS", "500")
    settings = load_settings(file, id="flag", chunk=None)
    assert (settings.chunk, settings.label, settings.id) == (10, "variable", "flag")
    assert settings.model == ["ecisd", "logreg"]
    assert (settings.late_labels.max_age, settings.late_labels.max_rows) == (172_800, 500)


def test_kafka_properties_come_quoted_unquoted_or_from_the_environment(toml, monkeypatch):
    monkeypatch.setenv("IMBFRAME_KAFKA__SASL_PASSWORD", "007")
    file = toml(
        '[kafka]\n"security.protocol" = "sasl_ssl"\nsasl.username = "me"\nsasl.password = "old"'
    )
    settings = load_settings(file)
    assert settings.kafka == {
        "security.protocol": "sasl_ssl",
        "sasl.username": "me",
        "sasl.password": "007",
    }
    assert "007" not in repr(settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chunck = 5", "There is no setting 'chunck'. Did you mean 'chunk'?"),
        ("[late_labels]\nmaxage = 5", "no setting 'late_labels.maxage'. Did you mean 'max_age'?"),
        ('role = "boss"', "Setting role: Input should be 'all', 'learner' or 'scorer'."),
        ('input = "a"\noutput = "a"', "the topic 'a' is named for two purposes"),
        (
            'input = "a"\noutput = "b"\nlabels = "b.dead-letters"',
            "'b.dead-letters' is named for two",
        ),
        ('output = "a b"', "a Kafka name has only letters"),
        ('checkpoint_interval = "soon"', 'as in "36h"'),
        ("[decision]\nbudget = 0.1\nthreshold = 0.5", "say which is the policy"),
        ("chunk = ", "settings.toml: Invalid value"),
    ],
)
def test_a_wrong_setting_is_one_sentence(toml, text, message):
    with pytest.raises(UserError) as error:
        load_settings(toml(text))
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_misspelt_variable_is_refused_but_one_of_kubernetes_is_not(monkeypatch):
    monkeypatch.setenv("IMBFRAME_SERVICE_HOST", "anything")
    assert load_settings().brokers is None
    monkeypatch.setenv("IMBFRAME_BROKER", "localhost")
    with pytest.raises(UserError, match="Did you mean IMBFRAME_BROKERS"):
        load_settings()


def test_log_lines_hide_secrets_and_control_characters(toml, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    text = '[kafka]\nsasl.password = "hunter2"\n[parameters.avro]\nurl = "https://me:opensesame@registry"'
    logs.configure("json", secrets=load_settings(toml(text)).secrets)
    logging.captureWarnings(False)
    for handler in logging.root.handlers:  # earlier tests' Kafka clients may still log
        handler.addFilter(lambda record: record.pathname == __file__)
    logging.getLogger("imbframe").info("hunter2 opensesame %s", "\x1b[2J\nforged")
    assert json.loads(capsys.readouterr().err)["message"] == r"*** *** \x1b[2J\nforged"
