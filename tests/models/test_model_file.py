import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import skysift
from skysift import SkysiftError
from skysift.models import model_file


def write_modified_model(source, path, modify_model):
    with zipfile.ZipFile(source) as source_archive, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        document = json.loads(source_archive.read("model.json"))
        members = {name: source_archive.read(name) for name in source_archive.namelist()}
        modify_model(document, members)
        for name, content in (members | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, content)
    return path


def test_saved_model_equals_the_in_memory_model(labelled, tmp_path):
    result = skysift.train(labelled, tmp_path / "m", recipe="kurcz2016-2d")
    from_file, from_memory = (skysift.classify(labelled, model=m) for m in (tmp_path / "m", result.model))
    assert_frame_equal(from_file.table, from_memory.table, check_exact=True)
    assert from_file.model_hash == from_memory.model_hash == result.model_hash
    assert skysift.info(tmp_path / "m").card == result.card


def test_newer_format_raises_an_upgrade_error(kurcz_model, tmp_path):
    path = write_modified_model(kurcz_model, tmp_path / "new.skysift", lambda document, _: document.update(format=99))
    with pytest.raises(SkysiftError, match=r"new.skysift has format 99.*Upgrade"):
        skysift.info(path)


def test_model_expressions_cannot_read_files(kurcz_model, tmp_path):
    def modify_model(document, _):
        document["model"]["recipe"]["features"]["w1"] = "w1mpro in (select * from read_csv('x.csv'))"

    with pytest.raises(SkysiftError, match="no function read_csv"):
        skysift.info(write_modified_model(kurcz_model, tmp_path / "m.skysift", modify_model))


def test_model_above_the_uncompressed_size_limit_is_rejected(kurcz_model, tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_BYTES", 1 << 20)
    path = write_modified_model(
        kurcz_model, tmp_path / "m.skysift", lambda _, members: members.update(x=bytes(2 << 20))
    )
    with pytest.raises(SkysiftError, match="limit of 1 MB"):
        skysift.info(path)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_corrupt_file_raises_or_loads_the_original_model(kurcz_model, tmp_path_factory, relative_offset, truncate):
    content = bytearray(kurcz_model.read_bytes())
    offset = int(relative_offset * len(content))
    content[offset] ^= 0x55
    path = tmp_path_factory.getbasetemp() / "corrupt.skysift"
    path.write_bytes(content[:offset] if truncate else content)
    try:
        model = model_file.load_model(path).model
    except SkysiftError as error:
        assert "corrupt.skysift" in str(error)
    else:
        assert model_file.serialise_model(model) == kurcz_model.read_bytes()


def iter_json_entries(content, skipped_keys=("card", "samples")):
    children = content.items() if isinstance(content, dict) else enumerate(content)
    for key, child in children:
        yield content, key
        if isinstance(child, dict | list) and key not in skipped_keys:
            yield from iter_json_entries(child)


@settings(max_examples=150)
@given(st.sampled_from(["wise", "kurcz"]), st.randoms(), st.sampled_from([None, -1, 0, 7, 1e300, "x", [], {}]))
def test_modified_document_classifies_or_raises_skysift_error(
    kurcz_model, labelled, tmp_path_factory, name, rng, value
):
    def modify_model(document, _):
        parent, key = rng.choice(list(iter_json_entries(document)))
        parent[key] = value

    source = model_file.list_shipped_models().get(name, kurcz_model)
    path = write_modified_model(source, tmp_path_factory.getbasetemp() / "modified.skysift", modify_model)
    try:
        assert skysift.classify(labelled.head(20), model=path, priors="sky").table.height == 20
    except SkysiftError as error:
        assert str(error).endswith((".", "?"))
