import pytest
from pydantic import ValidationError

from ksect.jobs.errors import KsectError
from ksect.jobs.trial.settings import BuildSettings, ExpectSettings, TestSettings


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90", 90), ("90s", 90), ("10m", 600), ("2h", 7200), ("1h 30m", 5400), (".5s", 0.5)],
)
def test_durations(text, seconds):
    assert TestSettings(command="x", timeout=text).timeout == seconds


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"command": " "}, "empty"),
        ({"command": []}, "empty"),
        ({"command": [["a"]]}, "expected text"),
        *(({"timeout": text}, "not a duration") for text in ("0", "-1", "nan", "", "10ms", True)),
        ({"env": {"A=B": "1"}}, "not the name"),
        ({"env": {"KSECT_PORT": "1"}}, "ksect sets"),
        ({"cwd": "a/../.."}, "outside the workspace"),
        ({"pythonpath": ["/opt/lib"]}, "outside the workspace"),
        *(({"log": log}, "outside the workspace") for log in ("/var/*.log", "../*", "~/a.log")),
        ({"cwd": "a/b", "log": ".."}, "would be deleted"),
        ({"log": "a**.log"}, "stand alone"),
    ],
)
def test_bad_test_settings(settings, words):
    with pytest.raises(ValidationError, match=words):
        TestSettings(**{"command": "x", **settings})


@pytest.mark.parametrize(
    "settings", [{"fail_pattern": "("}, {"fail_pattern": "a|"}, {"log": "../a"}]
)
def test_bad_build_settings(settings):
    with pytest.raises(ValidationError):
        BuildSettings(command="x", **settings)


def test_an_output_may_climb_only_as_far_as_the_workspace():
    expect = ExpectSettings(drafts={"path": "../out.pt", "reference": "baseline"})
    expect.check_paths("sub")
    with pytest.raises(KsectError, match=r"expect\.drafts\.path.*outside"):
        expect.check_paths(".")


def test_settings_survive_json_and_have_a_schema(tmp_path):
    expect = {
        "contains": "loss 1\n",
        "metrics": {"names": ["loss"], "reference": "baseline", "rtol": "1e-5"},
        "drafts": {"path": "a.pt", "reference": "./baseline"},
        "tokenizers": {"path": "out", "reference": "org/name", "data": "d.jsonl"},
    }
    every = [
        BuildSettings(command=["make", 4], timeout="1m", log="a.log", fail_pattern="^ERROR"),
        TestSettings(
            command="x", env={"A": 1.5, "B": True}, cwd="a", log="../b", ignore_exit="true"
        ),
        ExpectSettings.model_validate(expect, context={"base": tmp_path}),
    ]
    for settings in every:
        assert type(settings).model_validate(settings.model_dump(mode="json")) == settings
        keys = type(settings).model_json_schema()["properties"]
        assert all(key["description"] for key in keys.values())
    assert every[1].env == {"A": "1.5", "B": "true"}
    assert every[2].uses_baseline
    assert every[2].files() == {
        "drafts.reference": tmp_path / "baseline",
        "tokenizers.data": tmp_path / "d.jsonl",
    }


def test_a_missing_reference_is_named(tmp_path):
    expect = ExpectSettings(metrics={"reference": tmp_path / "golden.json"})
    with pytest.raises(KsectError, match=r"expect\.metrics\.reference: .*golden\.json: no such"):
        expect.check_files()
