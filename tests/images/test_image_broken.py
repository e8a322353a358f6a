"""An image that is broken, cut or too large is refused whole, and never passed on in part."""

import os
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from image_tools import (
    by_pillow,
    by_tifffile,
    decoded,
    distance,
    encoded,
    lossless_files,
    lossy_files,
    photograph,
    png_chunk,
    rows_of,
    table_of,
)

import stridewise as sw

SMALL = photograph(size=(35, 26))
FILES = lossy_files(SMALL) | lossless_files(SMALL)
PHOTO = sw.col("image").decode_image()


def survivors(files):
    """The images among `files` that are not refused."""
    source = sw.col("image").decode_image(errors="null")
    field = sw.Field(source=source, nulls="pad", shapes="shapes")
    with pytest.warns(UserWarning):
        batch = sw.Collator({"x": field})(table_of(files))
    return [image for image, shape in zip(batch["x"], batch["shapes"], strict=True) if shape.any()]


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_refused_unless_every_pixel_is_there(name):
    file, whole = FILES[name], decoded(FILES[name])
    lengths = {*range(0, len(file), len(file) // 40), *range(len(file) - 12, len(file))}
    for image in survivors([file[:length] for length in lengths]):
        assert distance(image, whole) == 0


@pytest.mark.parametrize("name", ["", " grey", " restarts", " progressive", " progressive grey"])
@pytest.mark.parametrize("end", [b"\xff\xd9", b"\xff\xfe\0\2\xff\xd9"], ids=["end", "comment"])
def test_a_cut_jpeg_is_refused_though_it_has_an_end_marker(name, end):
    file = FILES["JPEG" + name]
    lengths = range(file.index(b"\xff\xda"), len(file) - 8)
    assert survivors([file[:length] + end for length in lengths]) == []


@pytest.mark.parametrize("name", ["JPEG", "JPEG restarts", "JPEG progressive", "TIFF of JPEG"])
def test_jpeg_data_that_stops_early_is_refused_though_the_file_goes_on(name):
    file = FILES[name]
    at = file.index(b"\xff\xda") + 16
    marker = b"\xff\xfe\0\6...."
    with pytest.raises(sw.FormatError):
        decoded(file[:at] + marker + file[at + len(marker) :])


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "not a JPEG, PNG, WebP, GIF, TIFF or BMP image: its 0 bytes"),
        (b"<html>\x1b404", r'its 10 bytes begin "<html>\\x1b404"'),
        (FILES["JPEG"][:-99], "JPEG image: the file is truncated"),
        (FILES["PNG"][:-99], "PNG image: the file is truncated"),
        (FILES["PNG"][:99] + b"?" + FILES["PNG"][100:], "PNG image: cannot be decoded"),
        (by_tifffile(np.zeros((2, 2), np.float32)), "TIFF image: .*not supported.*apply"),
        (by_tifffile(np.zeros((2, 2), np.int16)), "TIFF image: only unsigned integers"),
    ],
    ids=range(7),
)
def test_the_error_names_the_row_and_the_cause(file, message):
    with pytest.raises(sw.FormatError, match=f"row 1: .*{message}"):
        rows_of(PHOTO, table_of([FILES["PNG"], file]))


def test_the_error_names_the_file(tmp_path):
    good, cut = FILES["JPEG"], FILES["JPEG"][:-99]
    pq.write_table(pa.table({"image": [good] * 3}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"image": [good, good, cut]}), tmp_path / "b.parquet")
    (tmp_path / "cut.jpg").write_bytes(cut)
    shards = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for table, column, place in [
        (sw.open_table(shards), "image", "b.parquet.*row 2"),
        (sw.read_table(shards), "image", "row 5.*b.parquet: row 2"),
        (sw.open_files(tmp_path / "*.jpg"), "bytes", "cut.jpg"),
        ({"path": [str(tmp_path / "cut.jpg")]}, "path", "row 0.*cut.jpg"),
    ]:
        fields = {"x": sw.Field(source=sw.col(column).decode_image())}
        with pytest.raises(sw.FormatError, match=f"{place}.*truncated.*errors=") as refusal:
            list(sw.Loader(table, fields, batch_size=4, shuffle=True))
        assert str(refusal.value).count(str(tmp_path)) == 1


def test_a_broken_image_becomes_a_null_row_if_asked():
    photo = sw.col("image").decode_image(errors="null").random_flip(p=0)
    fields = {
        "x": sw.Field(source=photo, nulls="pad", pad_value=9, lengths="heights"),
        "boxes": sw.Field(source=sw.col("boxes").boxes_in(photo), nulls="pad", lengths="counts"),
    }
    files = [FILES["PNG"][:-99], FILES["PNG"], None]
    table = pa.table({"image": files, "boxes": [[[1, 2, 3, 4]]] * 3})
    with pytest.warns(UserWarning, match="null row: PNG image: the file is truncated"):
        (batch,) = sw.Loader(table, fields, batch_size=3)
    assert (batch["heights"].tolist(), batch["counts"].tolist()) == ([0, 26, 0], [0, 1, 0])
    assert distance(batch["x"][1], by_pillow(FILES["PNG"])) == 0
    assert (batch["x"][[0, 2]] == 9).all()


def test_the_warning_for_a_null_row_names_its_file(tmp_path):
    (tmp_path / "cut.png").write_bytes(FILES["PNG"][:-99])
    (tmp_path / "whole.png").write_bytes(FILES["PNG"])
    field = sw.Field(source=sw.col("bytes").decode_image(errors="null"), nulls="pad")
    with pytest.warns(UserWarning, match=r"null row: .*cut\.png.*truncated"):
        list(sw.Loader(sw.open_files(tmp_path), {"x": field}, batch_size=2, shuffle=True))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"])
def test_max_pixels_is_the_most_that_is_decoded(format):
    file = encoded(SMALL, format)
    assert decoded(file, max_pixels=910).shape == (26, 35, 3)
    with pytest.raises(sw.FormatError, match="35 x 26 is 910 pixels, over max_pixels=909"):
        decoded(file, max_pixels=909)


def claiming(side):
    """Small files whose headers claim a square of this side."""
    jpeg, png, gif, bmp = (FILES[name] for name in ("JPEG", "PNG", "GIF", "BMP"))
    frame, size = jpeg.index(b"\xff\xc0") + 5, struct.pack("<HH", *SMALL.size)
    return [
        jpeg[:frame] + struct.pack(">HH", side, side) + jpeg[frame + 4 :],
        png[:8] + png_chunk(b"IHDR", struct.pack(">II", side, side) + png[24:29]) + png[33:],
        gif.replace(size, struct.pack("<HH", side, side), 2),
        bmp[:18] + struct.pack("<II", side, side) + bmp[26:],
    ]


@pytest.mark.parametrize(
    ("side", "message"), [(60_000, "over max_pixels"), (13_000, "cannot hold")]
)
def test_a_false_size_is_refused_from_the_header(side, message):
    for file in claiming(side):
        with pytest.raises(sw.FormatError, match=message):
            decoded(file)


def test_a_path_that_is_no_file_raises_even_if_broken_images_are_null(tmp_path):
    photo = sw.col("image").decode_image(errors="null")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileNotFoundError, match="row 0.*absent.jpg"):
        rows_of(photo, {"image": [str(tmp_path / "absent.jpg")]})
    with pytest.raises(OSError, match="not a regular file"):
        rows_of(photo, {"image": [str(tmp_path / "pipe")]})
    with pytest.raises(ValueError, match="only local files") as refusal:
        rows_of(photo, {"image": ["http://127.0.0.1/a.jpg?signature=secret"]})
    assert "secret" not in str(refusal.value)


def test_the_warning_names_the_shard_and_its_row(tmp_path):
    pq.write_table(pa.table({"image": [FILES["PNG"], b"text"]}), tmp_path / "a.parquet")
    fields = {"x": sw.Field(source=sw.col("image").decode_image(errors="null"), nulls="pad")}
    for table in [sw.read_table(tmp_path), sw.open_table(tmp_path)]:
        with pytest.warns(UserWarning, match="null row: .*a.parquet: row 1: not a JPEG"):
            list(sw.Loader(table, fields, batch_size=2, shuffle=True))
