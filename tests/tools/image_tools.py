"""Real photographs, and files of them in every variant that image sets hold.

The photographs come with scikit-image: a cat by Stefan van der Walt and a cup of coffee by Rachel
Michetti, both CC0, and NASA's portrait of Eileen Collins, which is in the public domain. So do
the textures of grass, gravel and brick, which are CC0.
"""

import io
import struct
import zlib
from functools import cache

import numpy as np
import pyarrow as pa
import skimage.data
import tifffile
from PIL import Image, ImageOps

import stridewise as sw


@cache
def photograph(name="chelsea", size=(101, 67)):
    """At this width and height, which by default fill no whole number of blocks or bytes."""
    return Image.fromarray(getattr(skimage.data, name)()).resize(size, Image.Resampling.LANCZOS)


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def by_tifffile(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_of(samples, bits, *, interlaced=False, chunks=b""):
    """A PNG of `[height, width, channel]` samples, at depths that Pillow does not write."""
    height, width, channels = samples.shape
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*adam7, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    rows = [row for top, left, down, across in passes for row in samples[top::down, left::across]]
    places = np.arange(bits)[::-1]
    data = b"".join(b"\0" + np.packbits(row[..., None] >> places & 1).tobytes() for row in rows)
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = png_chunk(
        b"IHDR", struct.pack(">IIBBBBB", width, height, bits, kind, 0, 0, interlaced)
    )
    pixels = png_chunk(b"IDAT", zlib.compress(data))
    return b"\x89PNG\r\n\x1a\n" + header + chunks + pixels + png_chunk(b"IEND", b"")


def bmp_of(indices, palette, bits, *, run_length=False):
    """A BMP with a palette, in the forms that Pillow does not write."""
    places = np.arange(bits)[::-1]
    if run_length:
        runs = [np.stack([np.ones_like(row), row << (8 - bits)], axis=1) for row in indices[::-1]]
        data = b"".join(run.tobytes() + b"\0\0" for run in runs) + b"\0\1"
    else:
        rows = [np.packbits(row[:, None] >> places & 1).tobytes() for row in indices[::-1]]
        data = b"".join(row + bytes(-len(row) % 4) for row in rows)
    colours = np.pad(np.array(palette, np.uint8).reshape(-1, 3)[:, ::-1], [(0, 0), (0, 1)])
    compression = {8: 1, 4: 2}[bits] if run_length else 0
    fields = (40, *indices.shape[::-1], 1, bits, compression, len(data), 0, 0, len(colours), 0)
    header = struct.pack("<IiiHHIIiiII", *fields) + colours.tobytes()
    start = 14 + len(header)
    return b"BM" + struct.pack("<III", start + len(data), 0, start) + header + data


def with_alpha(image):
    translucent = image.copy()
    translucent.putalpha(Image.linear_gradient("L").resize(image.size))
    return translucent


def in_inks(image):
    """Pillow's own conversion would leave the black ink unused."""
    inks = 255 - np.asarray(image)
    black = inks.min(axis=2, keepdims=True) // 2
    return Image.frombytes("CMYK", image.size, np.dstack([inks - black, black]).tobytes())


def lossy_files(photo):
    plain = encoded(photo, "JPEG")
    tables = plain.index(b"\xff\xdb")
    cmyk = encoded(in_inks(photo), "JPEG")
    transform = cmyk.index(b"Adobe") + 11
    return {
        "JPEG": plain,
        "JPEG 4:4:4": encoded(photo, "JPEG", subsampling=0, quality=95),
        "JPEG 4:2:2": encoded(photo, "JPEG", subsampling=1, optimize=True),
        "JPEG in RGB": encoded(photo, "JPEG", keep_rgb=True),
        "JPEG grey": encoded(photo.convert("L"), "JPEG"),
        "JPEG CMYK": cmyk,
        "JPEG YCCK": cmyk[:transform] + b"\2" + cmyk[transform + 1 :],
        "JPEG progressive": encoded(photo, "JPEG", progressive=True),
        "JPEG progressive grey": encoded(photo.convert("L"), "JPEG", progressive=True),
        "JPEG progressive CMYK": encoded(in_inks(photo), "JPEG", progressive=True),
        "JPEG restarts": encoded(photo, "JPEG", restart_marker_blocks=3),
        "JPEG progressive restarts": encoded(
            photo, "JPEG", progressive=True, restart_marker_rows=1
        ),
        "JPEG with bytes after its end": plain + b"\xff\xd8 and \xff\xda more",
        "JPEG with bytes before its end": plain[:-2] + bytes(20) + plain[-2:],
        "JPEG with bytes between headers": plain[:tables] + b"stray bytes" + plain[tables:],
        "JPEG with a last comment": plain[:-2] + b"\xff\xfe\0\4hi" + plain[-2:],
        "JPEG with a second picture": encoded(
            photo, "MPO", save_all=True, append_images=[photo.rotate(90)]
        ),
        "WebP": encoded(photo, "WEBP"),
        "WebP with alpha": encoded(with_alpha(photo), "WEBP"),
        "TIFF of JPEG": encoded(photo, "TIFF", compression="jpeg"),
        "TIFF of JPEG in YCbCr": encoded(photo.convert("YCbCr"), "TIFF", compression="jpeg"),
    }


def lossless_files(photo):
    grey, rgba, bilevel = photo.convert("L"), with_alpha(photo), photo.convert("1")
    palette, few = photo.quantize(200), photo.quantize(16)
    pixels, shades = np.asarray(photo), np.asarray(grey)[..., None]
    animation = {"save_all": True, "append_images": [photo.rotate(90)]}
    gif = encoded(palette, "GIF", transparency=7)
    corner = gif.index(b",\0\0\0\0" + struct.pack("<HH", *photo.size)) + 1
    return {
        "PNG": encoded(photo, "PNG"),
        "PNG grey": encoded(grey, "PNG"),
        "PNG grey with alpha": encoded(with_alpha(grey), "PNG"),
        "PNG with alpha": encoded(rgba, "PNG"),
        "PNG with a clear colour": encoded(photo, "PNG", transparency=photo.getpixel((0, 0))),
        "PNG with a clear shade": encoded(grey, "PNG", transparency=grey.getpixel((0, 0))),
        "PNG palette": encoded(palette, "PNG"),
        "PNG palette with alpha": encoded(palette, "PNG", transparency=bytes(range(150))),
        "PNG palette of 4 bits": encoded(few, "PNG", bits=4),
        "PNG palette of 1 bit": encoded(photo.quantize(2), "PNG", bits=1),
        "PNG 1 bit": encoded(bilevel, "PNG"),
        "PNG 2 bits interlaced": png_of(shades >> 6, 2, interlaced=True),
        "PNG 4 bits": png_of(shades >> 4, 4),
        "PNG interlaced": png_of(pixels, 8, interlaced=True),
        "PNG animated": encoded(photo, "PNG", **animation),
        "PNG with bytes after its end": encoded(photo, "PNG") + b"and more",
        "WebP lossless": encoded(photo, "WEBP", lossless=True),
        "WebP lossless with alpha": encoded(rgba, "WEBP", lossless=True, exact=True),
        "WebP animated": encoded(photo, "WEBP", lossless=True, **animation),
        "GIF": encoded(palette, "GIF", interlace=False),
        "GIF grey": encoded(grey, "GIF"),
        "GIF with a clear colour": gif,
        "GIF with its frame moved": gif[:corner] + b"\3\0\2\0" + gif[corner + 4 :],
        "GIF animated": encoded(photo, "GIF", **animation),
        "BMP": encoded(photo, "BMP"),
        "BMP 32 bits": encoded(rgba, "BMP"),
        "BMP grey": encoded(grey, "BMP"),
        "BMP palette": encoded(palette, "BMP"),
        "BMP 1 bit": encoded(bilevel, "BMP"),
        "BMP 4 bits": bmp_of(np.asarray(few), few.getpalette(), 4),
        "BMP runs of 4 bits": bmp_of(np.asarray(few), few.getpalette(), 4, run_length=True),
        "BMP runs of 8 bits": bmp_of(np.asarray(few), few.getpalette(), 8, run_length=True),
        "TIFF": encoded(photo, "TIFF"),
        "TIFF LZW": encoded(photo, "TIFF", compression="tiff_lzw"),
        "TIFF PackBits grey": encoded(grey, "TIFF", compression="packbits"),
        "TIFF with alpha": encoded(rgba, "TIFF", compression="tiff_adobe_deflate"),
        "TIFF grey with alpha": encoded(with_alpha(grey), "TIFF"),
        "TIFF CMYK": encoded(in_inks(photo), "TIFF"),
        "TIFF palette": encoded(palette, "TIFF"),
        "TIFF 1 bit": encoded(bilevel, "TIFF"),
        "TIFF fax": encoded(bilevel, "TIFF", compression="group4"),
        "TIFF pages": encoded(photo, "TIFF", **animation),
        "TIFF tiles": by_tifffile(pixels, tile=(16, 32), compression="zlib", byteorder=">"),
        "TIFF planes": by_tifffile(
            pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
        ),
        "TIFF white at zero": by_tifffile(shades[..., 0], photometric="miniswhite"),
        "TIFF premultiplied": by_tifffile(
            np.asarray(rgba.convert("RGBa")), extrasamples=["assocalpha"]
        ),
        "TIFF big": by_tifffile(pixels, bigtiff=True),
    }


def by_pillow(file, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if mode != "unchanged":
        image = image.convert(mode)
    return np.atleast_3d(np.asarray(image))


def table_of(files):
    return sw.Table(pa.table({"image": pa.array(files, pa.binary())}))


def rows_of(expression, table, seed=0):
    """What an expression makes of each row."""
    return sw.Collator({"x": sw.Field(source=expression, as_list=True)})(table, seed=seed)["x"]


def decoded(file, *arguments, **options):
    return rows_of(sw.col("image").decode_image(*arguments, **options), table_of([file]))[0]


def distance(found, expected):
    """The mean difference in grey levels."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return np.abs(found.astype(np.float64) - expected).mean()
