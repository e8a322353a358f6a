"""The warning for a broken image names its file, also after `map`."""

import pytest

import stridewise as sw

IMAGE = {"x": sw.Field(source=sw.col("jpg").decode_image(errors="null"), nulls="pad")}


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_broken_image_that_a_function_passed_on_is_traced_to_its_file(tmp_path, is_mixed):
    (tmp_path / "culprit.tar").write_bytes(b"junk")
    rows = sw.open_files(tmp_path).map(lambda piece: {"jpg": piece["bytes"]})
    if is_mixed:
        others = sw.Table({"jpg": [b"other junk"]})
        rows = sw.Mix({"files": rows, "others": others}, weights={"files": 1, "others": 1})
    with pytest.warns(UserWarning, match="broken image") as caught:
        [batch] = sw.Loader(rows, IMAGE, batch_size=2, steps=1)
    assert list(batch) == ["x"]
    assert any("culprit.tar" in str(warning.message) for warning in caught)
