"""Kinds of JPEG and TIFF that Pillow reads and does not write."""

import struct
import subprocess

import numpy as np
import pytest
from image_tools import (
    by_pillow,
    by_tifffile,
    decoded,
    distance,
    encoded,
    lossy_files,
    photograph,
    rows_of,
    table_of,
    with_alpha,
)

import stridewise as sw


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + bytes(body)


def lossless_jpeg(pixels, names, headers=b""):
    """By ITU-T T.81, annex H: each sample is a difference from the one to its left, or at the start
    of a row from the one above. A code of 4 bits gives the difference's size."""
    height, width, channels = pixels.shape
    guesses = np.roll(pixels.astype(int), 1, axis=1)
    guesses[1:, 0], guesses[0, 0] = pixels[:-1, 0], 128
    bits = ""
    for difference in (pixels - guesses).ravel().tolist():
        size = difference.bit_length()
        digits = difference if difference > 0 else difference + (1 << size) - 1
        bits += f"{size:04b}" + (f"{digits:0{size}b}" if size else "")
    bits += "1" * (-len(bits) % 8)
    frame = struct.pack(">BHHB", 8, height, width, channels)
    frame += b"".join(bytes([name, 0x11, 0]) for name in names)
    scan = [channels, *(part for name in names for part in (name, 0)), 1, 0, 0]
    headers += segment(0xC3, frame) + segment(0xC4, [0, 0, 0, 0, 9, *[0] * 12, *range(9)])
    coded = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return b"\xff\xd8" + headers + segment(0xDA, scan) + coded + b"\xff\xd9"


@pytest.mark.parametrize(
    ("names", "headers"),
    [
        (b"\0\1\2", b""),
        (b"\1\2\3", b""),
        (b"RGB", b""),
        (b"\1\2\3", segment(0xEE, b"Adobe\0\x64\0\0\0\0\0")),
        (b"\1", b""),
    ],
    ids=["from 0", "from 1", "named", "Adobe's mark", "grey"],
)
def test_a_lossless_jpeg_keeps_its_colours(names, headers):
    pixels = np.asarray(photograph(size=(13, 9)))[..., : len(names)]
    file = lossless_jpeg(pixels, names, headers)
    assert distance(by_pillow(file, "unchanged"), pixels) == 0
    assert distance(decoded(file, "unchanged"), pixels) == 0


def by_cjpeg(image, *options):
    source = encoded(image, "PPM")
    return subprocess.run(["cjpeg", *options], input=source, capture_output=True, check=True).stdout


@pytest.mark.parametrize("sampling", ["3x1", "1x3", "3x2", "2x3", "4x1", "1x4", "4x2", "2x4"])
def test_a_jpeg_may_have_three_or_four_samples_of_brightness_to_one_of_colour(sampling):
    sizes = [(1, 1), (3, 70), (24, 24), (101, 67), (97, 130)]
    files = [by_cjpeg(photograph(size=size), "-sample", sampling) for size in sizes]
    whole = sw.col("image").decode_image()
    np.testing.assert_equal(rows_of(whole, table_of(files)), [by_pillow(file) for file in files])
    # Another image each time, so that pixels left in memory cannot pass for right.
    other = by_cjpeg(photograph("coffee", (101, 130)), "-sample", sampling)
    [centre] = rows_of(whole.center_crop((20, 31)), table_of([other]))
    assert distance(centre, by_pillow(other)[55:75, 35:66]) == 0


@pytest.mark.parametrize("filling", [b"", bytes(512), b"\xff" * 512], ids=["bare", "zeros", "ones"])
@pytest.mark.parametrize("name", ["JPEG", "JPEG grey", "JPEG restarts", "JPEG CMYK", "JPEG in RGB"])
class TestWithoutAnEndMarker:
    FILES = lossy_files(photograph(size=(35, 26)))

    def test_a_jpeg_that_has_every_pixel_is_decoded(self, name, filling):
        file = self.FILES[name]
        assert distance(decoded(file[:-2] + filling), decoded(file)) == 0

    def test_a_jpeg_that_lacks_some_is_refused(self, name, filling):
        file = self.FILES[name]
        for length in range(file.index(b"\xff\xda"), len(file) - 3):
            with pytest.raises(sw.FormatError):
                decoded(file[:length] + filling)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_the_tiles_of_a_tiffs_planes_may_overhang_it(dtype, compression):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (37, 45, 3), dtype)
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    file = by_tifffile(pixels.transpose(2, 0, 1), tile=(16, 32), **options)
    assert distance(decoded(file, "unchanged"), pixels) == 0


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_premultiplied_alpha_is_undone_in_every_kind_of_tiff(dtype, mode):
    greatest = np.iinfo(dtype).max
    stored = np.asarray(with_alpha(photograph().convert(mode))).astype(int) * (greatest // 255)
    alpha = stored[..., -1:]
    stored[..., :-1] = stored[..., :-1] * alpha // greatest
    expected = np.dstack([stored[..., :-1] * greatest // np.maximum(alpha, 1), alpha])
    photometric = "rgb" if mode == "RGB" else "minisblack"
    file = by_tifffile(stored.astype(dtype), photometric=photometric, extrasamples=["assocalpha"])
    assert distance(decoded(file, "unchanged"), expected.astype(dtype)) == 0
