import pytest
from hypothesis import given
from hypothesis import strategies as st

import skysift
from skysift import SkysiftError
from skysift.config.recipe import load_recipe

KURCZ_TOML = skysift.recipes("kurcz2016").text


@pytest.mark.parametrize("name", skysift.recipes().recipes)
def test_printed_recipe_round_trips(name, run_cli, tmp_path):
    (path := tmp_path / "copy.toml").write_text(run_cli("recipes", name)[1], "utf-8")
    assert load_recipe(path) == load_recipe(name)


def test_recipe_round_trips_through_a_model_file(kurcz_model, tmp_path):
    (path := tmp_path / "copy.toml").write_text(skysift.recipes(kurcz_model).text, "utf-8")
    assert load_recipe(path) == load_recipe("kurcz2016")


def test_recipe_accepts_bom_crlf_and_mixed_case(tmp_path):
    content = KURCZ_TOML.replace('"polynomial"', '"Polynomial "').replace("\n", "\r\n")
    (path := tmp_path / "CUSTOM.TOML").write_bytes(content.encode("utf-8-sig"))
    assert load_recipe(path) == load_recipe("kurcz2016")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kernel =", "kernal =", r"`classifier.kernal` is unknown. Did you mean 'kernel'"),
        ("[features]", "[feature]", r"`feature` is unknown. Did you mean 'features'"),
        ('"polynomial"', '"cubic"', r"classifier.kernel.*'linear', 'polynomial' or 'rbf'"),
        ("C = 1.0", "C = -1", r"classifier.C.*greater than 0"),
        ("degree = 3", "degree = 99", r"classifier.degree"),
        ("w1mpro - w2mpro", "w1mpro -", r"features.w1_w2.*not a valid expression"),
        ('rare = "quasar"', 'rare = "quaser"', r"no class 'quaser'. Did you mean 'quasar'"),
        ("folds = 10", "folds = ", r"not a UTF-8 TOML file.*line"),
    ],
)
def test_error_names_the_invalid_key(old, new, message, tmp_path):
    (path := tmp_path / "custom.toml").write_text(KURCZ_TOML.replace(old, new), "utf-8")
    with pytest.raises(SkysiftError, match=r"custom\.toml.*" + message):
        load_recipe(path)


@given(st.integers(0, len(KURCZ_TOML)), st.integers(0, 30), st.text("[]{}\"'=.,\n\\ a1-", max_size=6))
def test_corrupt_recipe_loads_or_raises_skysift_error(tmp_path_factory, start, deleted_length, replacement):
    path = tmp_path_factory.getbasetemp() / "corrupt.toml"
    path.write_text(KURCZ_TOML[:start] + replacement + KURCZ_TOML[start + deleted_length :], "utf-8")
    try:
        assert load_recipe(path).features
    except SkysiftError as error:
        assert str(error).startswith(str(path))
