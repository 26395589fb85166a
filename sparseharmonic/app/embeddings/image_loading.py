"""Decoding an image file to upright 8-bit RGB.

Transparency is composited on white, or on gray or black if light shapes would be invisible. Color profiles are
ignored. A 16-bit image is scaled from the bit depth that it uses, and a 32-bit one from its minimum to its maximum.
"""

import io
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

type Source = str | os.PathLike[str] | bytes  # A file's path, or its content.

MAX_PIXEL_COUNT = 175_000_000  # Just under what Pillow itself refuses.
MAX_FILE_BYTES = 1_000_000_000
# Pillow opens more, but for some, such as EPS, it starts another program.
FORMATS = {
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "JPEG2000": (".jp2",),
    "PNG": (".png", ".apng"),
    "PPM": (".pbm", ".pgm", ".ppm", ".pnm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}

_MAX_CONCURRENT_PIXEL_COUNT = 25_000_000  # Larger images are decoded one at a time, to bound memory.
_large_image_lock = threading.Lock()
_ORIENTATION_TAG = 0x0112
_TRANSPOSITIONS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class InvalidImageError(ValueError):
    """An image that cannot be used. ``reason`` says why, without naming it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


def describe_source(source: Source) -> str:
    return f"an image of {len(source):,} bytes" if isinstance(source, bytes) else os.fspath(source)


@contextmanager
def open_image_file(source: Source) -> Iterator[io.BytesIO | io.BufferedReader]:
    """Yield a binary stream of an image, and convert a read error into :class:`InvalidImageError`."""
    if not isinstance(source, str | os.PathLike | bytes):
        raise ValueError(f"an image is given as a path or as a file's bytes, not as {source!r:.60}")
    name = describe_source(source)
    try:
        if isinstance(source, bytes):
            size = len(source)
        elif "\0" not in name and stat.S_ISREG((status := os.stat(source)).st_mode):
            size = status.st_size
        else:
            raise InvalidImageError(name, "it is not a file")
        if size == 0:
            raise InvalidImageError(name, "it is empty")
        if size > MAX_FILE_BYTES:
            raise InvalidImageError(name, f"its {size:,} bytes are above the limit of {MAX_FILE_BYTES:,}")
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as stream:
            yield stream
    except OSError as error:
        raise InvalidImageError(name, f"it cannot be read ({error.strerror or error})") from error


def read_image(source: Source, shorter_side: int, preprocessing_version: int = 2) -> "Image":
    """Return the first frame of an image. A large one is downscaled, but not below ``shorter_side``."""
    from PIL import Image

    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    with open_image_file(source) as stream:
        try:
            with Image.open(stream, formats=formats) as image:
                if image.width * image.height > MAX_PIXEL_COUNT:
                    raise Image.DecompressionBombError
                image.draft(None, (shorter_side, shorter_side))
                with (
                    _large_image_lock
                    if image.width * image.height > _MAX_CONCURRENT_PIXEL_COUNT
                    else nullcontext()
                ):
                    return _convert_to_rgb(image, shorter_side, preprocessing_version)
        except Image.DecompressionBombError:
            limit = min(MAX_PIXEL_COUNT, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXEL_COUNT))
            reason = f"it is above the limit of {limit:,} pixels"
        except Image.UnidentifiedImageError:
            reason = f"it is damaged, or in none of the formats {', '.join(formats)}"
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise many exception types for a damaged file.
            reason = f"it is damaged ({error})"
        raise InvalidImageError(describe_source(source), reason)


def create_thumbnail(source: Source, size: int = 768) -> tuple[bytes, str]:
    """Return an image as the encoder sees it, at most ``size`` pixels each way, and its media type.

    The pixels are written to a new JPEG, so nothing else in the file reaches a browser.
    Raises ValueError, naming the file, if it cannot be read.
    """
    image = read_image(source, size)
    image.thumbnail((size, size))
    image.info.clear()
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=90, subsampling=0)
    return stream.getvalue(), "image/jpeg"


def _convert_to_rgb(image: "Image", shorter_side: int, preprocessing_version: int) -> "Image":
    from PIL import Image

    is_16_bit_color = image.mode == "RGB" and "RGB;16" in str(getattr(image, "tile", ""))
    image.load()
    transposition = _get_transposition(image)  # Pillow applies a TIFF's orientation during load().
    if image.mode.startswith(("I", "F")):
        image = _convert_to_8_bits(image, preprocessing_version)
    elif is_16_bit_color and preprocessing_version > 1:
        # Pillow keeps only the upper eight bits, of which few may be in use.
        white = _get_white_level(np.asarray(image).max())
        image = image.point(lambda value: min(value * 255 // white, 255))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new(
            "RGB", image.size, "white" if preprocessing_version == 1 else (_choose_background(layer),) * 3
        )
        image.paste(layer, mask=layer)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    image = image.reduce(max(1, min(image.size) // shorter_side))
    return image.transpose(Image.Transpose[transposition]) if transposition else image


def _choose_background(layer: "Image") -> int:
    """Return the background's gray level: white, unless a tenth of the opaque pixels would lack contrast with it."""
    histogram = layer.convert("L").histogram(layer.getchannel("A"))
    low_contrast_counts = {level: sum(histogram[max(level - 32, 0) : level + 32]) for level in (255, 128, 0)}
    return (
        255
        if 10 * low_contrast_counts[255] <= sum(histogram)
        else min(low_contrast_counts, key=low_contrast_counts.__getitem__)
    )


def _get_white_level(brightest: float) -> int:
    """Return the maximum at the bit depth of ``brightest``. Cameras store 10, 12 or 14 bits in 16."""
    return int(2 ** max(int(brightest).bit_length(), 1) - 1)


def _get_transposition(image: "Image") -> str | None:
    # ImageOps.exif_transpose also rewrites the other tags, and fails on valid images with unusual ones.
    try:
        return _TRANSPOSITIONS.get(image.getexif().get(_ORIENTATION_TAG, 1))
    except (SyntaxError, ValueError):  # Viewers show an image with unreadable EXIF as it is stored.
        return None


def _convert_to_8_bits(image: "Image", preprocessing_version: int) -> "Image":
    """Scale 16-bit or 32-bit gray levels to 8 bits. Pillow's own conversion clips at 255."""
    from PIL import Image

    values = np.array(image, np.float32)
    # Pillow may open the 16-bit pixels of these formats as 32-bit ones.
    formats_16_bit = ["PPM"] if preprocessing_version == 1 else ["PPM", "PNG"]
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in formats_16_bit):
        transparent = values == image.info.get("transparency", -1)
        white = (
            65535
            if preprocessing_version == 1
            else _get_white_level(float(values.max(initial=0, where=~transparent)))
        )
        values[transparent] = white
        values /= white / 255
        if preprocessing_version > 1 and transparent.any():
            return Image.fromarray(np.dstack([np.rint(values), 255 * ~transparent]).astype(np.uint8))
    else:  # 32-bit pixels have no agreed black and white.
        finite = np.isfinite(values)
        low, high = (float(values[finite].min()), float(values[finite].max())) if finite.any() else (0.0, 0.0)
        values[~finite] = low
        values[:] = (values / 2 - low / 2) / ((high - low) / 2 or 1) * 255  # Halved to avoid overflow.
    return Image.fromarray(np.rint(values, out=values).astype(np.uint8))
