"""decode_image gives Pillow's pixels, whatever the file's oddities and wherever its bytes are."""

import pickle

import numpy as np
import pyarrow as pa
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
    png_of,
    rows_of,
    table_of,
    with_alpha,
)
from PIL import ExifTags, Image

import stridewise as sw

LOSSY = lossy_files(photograph())
LOSSLESS = lossless_files(photograph("coffee"))
MODES = ["RGB", "RGBA", "L", "unchanged"]
PHOTO = sw.col("image").decode_image()

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_files_are_within_a_grey_level_of_pillows(name):
    for mode in MODES:
        assert distance(decoded(LOSSY[name], mode), by_pillow(LOSSY[name], mode)) < 0.5, mode


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_files_equal_pillows(name):
    for mode in MODES:
        found, expected = decoded(LOSSLESS[name], mode), by_pillow(LOSSLESS[name], mode)
        if expected.dtype == bool:
            # A BMP has a palette even at one bit, and the others have shades of grey.
            expected = np.where(expected, 1 if name.startswith("BMP") else 255, 0).astype(np.uint8)
        assert distance(found, expected) == 0, mode


@pytest.mark.parametrize("size", [(1, 1), (1, 19), (19, 1), (2, 3), (17, 16)])
def test_tiny_images(size):
    photo = photograph("astronaut", size)
    files = [encoded(photo, format) for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")]
    files.append(encoded(photo, "JPEG", progressive=True))
    for found, file in zip(rows_of(PHOTO, table_of(files)), files, strict=True):
        assert distance(found, by_pillow(file)) <= 1


def test_a_jpeg_may_be_as_wide_as_the_format_allows():
    file = encoded(photograph(size=(40_000, 1)).convert("L"), "JPEG")
    assert distance(decoded(file, "L"), by_pillow(file, "L")) < 0.5


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_stay_or_give_their_high_byte(channels):
    rgba = np.asarray(with_alpha(photograph()))
    high = rgba[..., {1: [1], 2: [1, 3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}[channels]]
    deep = high.astype(np.uint16) << 8 | np.random.default_rng(0).integers(
        0, 256, high.shape, np.uint16
    )
    options = {
        "photometric": "rgb" if channels > 2 else "minisblack",
        "extrasamples": ["unassalpha"] * (1 - channels % 2),
    }
    tiffs = [by_tifffile(deep.squeeze(), byteorder=order, **options) for order in "<>"]
    for file in [png_of(deep, 16), png_of(deep, 16, interlaced=True), *tiffs]:
        assert distance(decoded(file, "unchanged"), deep) == 0
        for mode in ["RGB", "RGBA", "L"]:
            assert distance(decoded(file, mode), by_pillow(png_of(high, 8), mode)) == 0


def test_rows_of_eight_and_sixteen_bits_share_a_batch():
    shallow, deep = np.full((2, 2, 1), 200, np.uint8), np.full((2, 2, 1), 60_000, np.uint16)
    field = sw.Field(source=sw.col("image").decode_image("unchanged"))
    batch = sw.Collator({"x": field})(table_of([png_of(shallow, 8), png_of(deep, 16)]))["x"]
    assert distance(batch, np.stack([shallow, deep])) == 0


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_images_are_set_upright_unless_told_not_to(format, orientation):
    photo, exif = photograph(size=(37, 22)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif.endian = "<>"[orientation % 2]
    file = encoded(photo, format, exif=exif)
    assert distance(decoded(file), by_pillow(file)) < 0.5
    assert distance(decoded(file, exif=False), by_pillow(encoded(photo, format))) < 0.5


def test_orientation_is_found_where_pillow_finds_it():
    photo, exif = photograph(size=(37, 22)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    png, late = encoded(photo, "PNG"), png_chunk(b"eXIf", exif.tobytes()[6:])
    xmp = b'<rdf:Description tiff:Orientation="8"/>'
    for file in [
        png[:-12] + late + png[-12:],
        encoded(photo, "JPEG", xmp=xmp),
        encoded(photo, "JPEG", xmp=xmp, exif=exif),
        encoded(photo, "WEBP", xmp=xmp),
    ]:
        assert by_pillow(file).shape == (37, 22, 3)
        assert distance(decoded(file), by_pillow(file)) < 0.5


def test_metadata_that_cannot_be_read_is_ignored():
    photo = photograph()
    file = encoded(photo, "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xf0")
    assert distance(decoded(file), by_pillow(encoded(photo, "JPEG"))) < 0.5


def test_every_way_of_holding_a_file_is_decoded(tmp_path):
    file, path = LOSSLESS["PNG"], tmp_path / "named like a.JPEG"
    path.write_bytes(file)
    structs = [{"bytes": file, "path": "elsewhere.png"}, {"bytes": None, "path": str(path)}]
    columns = [
        *(pa.array([file], kind) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())),
        pa.array([file]).dictionary_encode(),
        pa.array([list(file)], pa.list_(pa.uint8())),
        pa.array([str(path)]),
        pa.array(structs),
        pa.array(structs[1:]),
    ]
    batches = [pa.table({"image": column}) for column in columns]
    batches += [[{"image": cell} for cell in cells] for cells in ([file], [str(path)], structs)]
    for batch in batches:
        rows = rows_of(PHOTO, batch)
        assert [distance(row, by_pillow(file)) for row in rows] == [0] * len(batch)


def test_a_folder_of_classes_and_hugging_faces_parquet_are_decoded(tmp_path):
    import datasets

    files = {
        "cat/1.JPEG": LOSSLESS["PNG"],
        "cat/2.jpg": LOSSY["JPEG CMYK"],
        "dog/1.gif": LOSSLESS["GIF"],
    }
    for name, file in files.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).write_bytes(file)
    cells = [{"bytes": file, "path": name} for name, file in files.items()]
    dataset = datasets.Dataset.from_dict({"image": cells}).cast_column("image", datasets.Image())
    dataset.to_parquet(tmp_path / "photos.parquet")
    for table, column in [
        (sw.open_files(tmp_path / "photos"), "bytes"),
        (sw.open_table(tmp_path / "photos.parquet"), "image"),
        (dataset, "image"),
    ]:
        fields = {"x": sw.Field(source=sw.col(column).decode_image())}
        (batch,) = sw.Loader(table, fields, batch_size=3)
        assert distance(batch["x"], np.stack([by_pillow(file) for file in files.values()])) < 0.5


def test_image_steps_print_compare_and_pickle_as_written():
    text = (
        "col('boxes').boxes_in(col('image').decode_image(mode='L', exif=False, errors='null', "
        "max_pixels=99).resize(9, max_size=20, interpolation='bicubic').resize((3, 4))"
        ".random_resized_crop((5, 6), scale=(0.5, 1.0), ratio=(1.0, 2.0), "
        "interpolation='nearest', key=2), format='xywh')"
    )
    expression = eval(text, {"col": sw.col})
    assert repr(expression).removeprefix("sw.") == text
    assert pickle.loads(pickle.dumps(expression)).equals(expression)
    assert PHOTO.equals(sw.col("image").decode_image("RGB", exif=True))
    assert not PHOTO.equals(sw.col("image").decode_image("L"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sw.col("x").decode_image("BGR"), 'mode is one of .*"unchanged".*not "BGR"'),
        (lambda: sw.col("x").decode_image(errors="skip"), 'errors is one of .*not "skip"'),
        (lambda: sw.col("x").decode_image(max_pixels=0), "max_pixels must be at least 1"),
        (lambda: PHOTO.resize(0), "size must be at least 1"),
        (lambda: PHOTO.resize(-1), "size"),
        (lambda: PHOTO.resize((1, 2, 3)), "size"),
        (lambda: PHOTO.resize((8, 8), max_size=9), "max_size needs a size that is one number"),
        (lambda: PHOTO.resize(8, max_size=7), "max_size=7 is less than the shorter side, 8"),
        (lambda: PHOTO.resize(8, interpolation="area"), 'interpolation is one of .*not "area"'),
        (lambda: PHOTO.random_resized_crop((8, 0)), "size must be at least 1"),
        (lambda: PHOTO.random_resized_crop((8, 8), scale=(1, 0.5)), "scale is the least and"),
        (lambda: PHOTO.random_resized_crop((8, 8), scale=(0.1, np.nan)), "scale is the least and"),
        (lambda: PHOTO.random_resized_crop((8, 8), ratio=(0, 1)), "ratio is the least and"),
        (lambda: PHOTO.resize(256).center_crop(224), r"\(224, 224\)"),
        (lambda: sw.col("x").boxes_in(PHOTO, format="cxcywh"), 'format is one of .*not "cxcywh"'),
    ],
)
def test_wrong_arguments_raise_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_stored_pixels_are_not_taken_for_a_file():
    with pytest.raises(TypeError, match="need no decoding"):
        rows_of(PHOTO, sw.Table({"image": [np.zeros((2, 2, 3), np.uint8)]}))


@pytest.mark.parametrize("lossless", [False, True])
def test_a_webp_frame_is_placed_on_its_canvas(lossless):
    first = Image.new("RGBA", (120, 90))
    first.paste(with_alpha(photograph(size=(41, 33))), (20, 12))
    file = encoded(first, "WEBP", lossless=lossless, save_all=True, append_images=[first.rotate(9)])
    offsets = file.index(b"ANMF") + 8
    assert any(file[offsets : offsets + 6]), "the encoder must have left out the clear border"
    assert distance(decoded(file, "RGBA"), by_pillow(file, "RGBA")) == 0
    with pytest.raises(sw.FormatError, match="larger than the image"):
        decoded(file[:offsets] + b"\x30" + file[offsets + 1 :])


def test_bytes_are_not_normalised_as_if_they_were_fractions():
    file, constants = encoded(photograph(), "PNG"), {"mean": [0.485, 0.456, 0.406], "std": 0.25}

    def normalised(**scale):
        field = sw.Field(source=PHOTO, **constants, **scale)
        return sw.Collator({"x": field})({"image": [file]})["x"][0]

    with pytest.raises(ValueError, match="scale=1 / 255"):
        normalised()
    for scale in [1, 1 / 255]:
        expected = (by_pillow(file) * np.float64(scale) - constants["mean"]) * 4
        np.testing.assert_allclose(normalised(scale=scale), expected, rtol=1e-5, atol=1e-5)
