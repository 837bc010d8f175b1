import json
import logging
import re

import pytest

from jobcast.core.errors import JobcastError
from jobcast.service.logs import JsonFormatter
from jobcast.service.settings import ServiceSettings, load_settings

TOKEN = "0123456789abcdef"


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text('port = 1\nworkers = 2\ntitle = "Queues"\n[systems.oak]\npoll_s = 5')
    for name, value in {"CONFIG": tmp_path / "a.toml", "PORT": 2, "WORKERS": 3, "SYSTEMS__OAK__TOKEN": TOKEN}.items():
        monkeypatch.setenv(f"JOBCAST_{name}", str(value))
    settings = load_settings(port=3, host=None)
    assert (settings.port, settings.workers, settings.title, settings.host) == (3, 3, "Queues", "127.0.0.1")
    assert settings.systems["oak"].poll_s == 5
    assert settings.may_write("oak", TOKEN)


def test_a_token_writes_only_its_own_system():
    settings = ServiceSettings(
        systems={"oak": {"token": TOKEN}, "elm": {"token": TOKEN[::-1]}, "ash": {"feed": "slurm"}}
    )
    tries = [("elm", TOKEN), ("ash", TOKEN), ("ash", ""), ("fir", TOKEN), ("oak", "é"), ("oak", "")]
    assert not any(settings.may_write(*one) for one in tries)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prot = 1", "prot: there is no such setting"),
        ("port = ", "not TOML"),
        ("[systems.oak]\ntoken = 'hunter2'", "systems.oak.token"),
        ("[systems.oak]\nfeed = 'pigeon'", "one of slurm, .*agent"),
        ("[systems.oak]\nfeed = 'files'", "needs path"),
        ("[systems.oak]\nfeed = 'amqp'", r"needs an \[amqp\] section"),
        ("[systems.'a/b']\nfeed = 'slurm'", "systems.a/b"),
        ("[privacy]\nprivate = true", "needs trusted_proxies"),
        ("karnak_timezone = 'Mars'", "not a time zone"),
    ],
)
def test_a_mistake_is_named_without_its_value(tmp_path, text, words):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(JobcastError, match=f"a.toml.*{words}") as refusal:
        load_settings(tmp_path / "a.toml")
    assert "hunter2" not in str(refusal.value)


def test_logs_are_json_without_secrets():
    broker = {"host": "h", "user": "u", "password": 'bro"ker'}
    settings = ServiceSettings(
        database="postgresql://u:pass%21word@h/d", amqp=broker, systems={"oak": {"token": TOKEN}}
    )
    error = ValueError('pass!word bro"ker')
    record = logging.makeLogRecord({"msg": f"got\n{TOKEN}", "cause": error, "exc_info": (ValueError, error, None)})
    line = json.loads(JsonFormatter(settings).format(record))
    assert (line["event"], line["cause"], line["traceback"]) == ("got\n***", "*** ***", "ValueError: *** ***")


def test_the_example_settings_load_as_they_stand_and_with_every_line_turned_on(pytestconfig, monkeypatch, tmp_path):
    example = pytestconfig.rootpath / "deploy" / "jobcast.toml"
    assert list(load_settings(example).systems) == ["oak"]
    for name in ("AMQP__PASSWORD", "SYSTEMS__ELM__TOKEN"):
        monkeypatch.setenv(f"JOBCAST_{name}", TOKEN)
    (tmp_path / "a.toml").write_text(re.sub(r"(?m)^#(?=\S)", "", example.read_text()))
    settings = load_settings(tmp_path / "a.toml")
    assert {system.feed for system in settings.systems.values()} == {"agent", "amqp", "files", "slurm", "slurmrestd"}
