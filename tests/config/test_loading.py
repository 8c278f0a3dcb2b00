from operator import attrgetter

import pytest

from hvacf import HvacfError
from hvacf.config import load_settings


def test_overrides_replace_file_values_and_keep_other_keys(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text("\ufeffseed = 3\n[score]\nk = 7\nallow_repeats = true\n")
    settings = load_settings(file, ["score.k=9"])
    assert settings.score.k == 9
    assert settings.score.allow_repeats is True
    assert settings.seed == 3


def test_inline_table_is_merged_into_earlier_overrides():
    score = load_settings(overrides=["score.k=9", "score.similar_k=1", "score={similar_k=2}"]).score
    assert score.k == 9
    assert score.similar_k == 2


@pytest.mark.parametrize(
    ("override", "setting", "expected"),
    [
        ("score.k=9", "score.k", 9),
        (" score . k = 9 ", "score.k", 9),
        ("score.allow_repeats=true", "score.allow_repeats", True),
        ("spark.master=local[4]", "spark.master", "local[4]"),
        ("spark.master = local[4]", "spark.master", "local[4]"),
        ("rules.block_file=a=b.csv", "rules.block_file", "a=b.csv"),
        ("input.category=Levi's", "input.category", "Levi's"),
        ("input.category=007", "input.category", "007"),
        ("input.category='1.50'", "input.category", "1.50"),
        ("input.category=", "input.category", None),
        ("input.category=1\nseed=2", "input.category", "1\nseed=2"),
        ("rules.block=['a', 7]", "rules.block", ["a", "7"]),
        ("model={name='hvacf', dimensions=4}", "model.dimensions", 4),
        ("rules.max_per.Product Group=2", "rules.max_per", {"product_group": 2}),
        ("rules.max_per.カテゴリ=2", "rules.max_per", {"カテゴリ": 2}),
        ("input.columns.user_id=顧客番号", "input.columns", {"user_id": ["顧客番号"]}),
        ("spark.conf.'a.b'=/scratch", "spark.conf", {"a.b": "/scratch"}),
        ('spark.conf."a.b" = 4', "spark.conf", {"a.b": "4"}),
        ("spark.conf.'a=b'=c=d", "spark.conf", {"a=b": "c=d"}),
        ("spark.conf={'a.b' = 'c', 'd.e' = true}", "spark.conf", {"a.b": "c", "d.e": True}),
    ],
)
def test_override_syntax(override, setting, expected):
    assert attrgetter(setting)(load_settings(overrides=[override])) == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("dimensions", 50), ("batch_size", 512), ("neighbours", 32), ("gamma", 0.5), ("curvature", 1.0), ("margin", 0.5)],
)
def test_hvacf_defaults_match_paper(setting, expected):
    model = load_settings(overrides=["model.name=hvacf"]).model
    assert getattr(model, setting) == expected


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("score.k=0", "score.k: Input should be greater than 0"),
        ("score.kk=1", "unknown setting score.kk"),
        ("model.depth=1", "unknown setting model.depth"),
        ("model.name=gpt", "hvacf"),
        ("timezone=Mars/Olympus", "not a time zone"),
        ("input.encoding=klingon", "unknown encoding"),
        ("seed", "KEY=VALUE"),
        ("=1", "KEY=VALUE"),
        ("score..k=1", "KEY=VALUE"),
        ("spark.conf.'a.b=1", "KEY=VALUE"),
    ],
)
def test_invalid_override_raises_descriptive_error(override, expected_message):
    with pytest.raises(HvacfError, match=expected_message):
        load_settings(overrides=[override])
