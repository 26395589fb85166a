import io
import os
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

from sparseharmonic.app.embeddings import create_thumbnail, embed_to_file, image_loading, list_images, listing
from sparseharmonic.app.embeddings.image_loading import InvalidImageError, read_image

TEMPLE, FLOWER = (Image.fromarray(pixels) for pixels in load_sample_images().images)
SMALL = TEMPLE.resize((48, 32))


def encode_image(image, image_format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


def decode_image(content):
    return np.asarray(read_image(content, 640), int)


def create_exif(number):
    exif = Image.Exif()
    exif[0x0112] = number
    return exif


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_oriented_by_its_exif_tag(image_format, orientation):
    content = encode_image(SMALL, image_format, exif=create_exif(orientation))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert upright.size == ((32, 48) if orientation > 4 else (48, 32))
    np.testing.assert_array_equal(decode_image(content), upright)


def test_gray_levels_are_independent_of_bit_depth():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    for content in (
        encode_image(Image.fromarray(grey)),
        encode_image(deep),
        encode_image(deep, "TIFF"),
        *(
            encode_image(Image.fromarray(np.rint(grey / 255 * top).astype(np.uint16)))
            for top in (255, 1023, 4095)
        ),
        b"P5 16 16 65535 " + np.asarray(deep).astype(">u2").tobytes(),
        encode_image(Image.fromarray(grey / np.float32(255)), "TIFF"),
    ):
        np.testing.assert_array_equal(decode_image(content), np.dstack([grey] * 3))


def test_transparent_pixels_are_white():
    assert (decode_image(encode_image(Image.new("RGBA", (2, 2), (9, 9, 9, 0)))) == 255).all()
    assert (decode_image(encode_image(Image.new("LA", (2, 2), (0, 128)))) == 127).all()
    assert (decode_image(encode_image(Image.new("P", (2, 2)), "GIF", transparency=0)) == 255).all()


@pytest.mark.parametrize("colors", [["white"], ["black"], ["grey"], ["white", "black"], ["white", "grey"]])
def test_shapes_contrast_with_the_background(colors):
    image = Image.new("RGBA", (3, 1))
    for left, color in enumerate(colors):
        image.paste(color, (left, 0, left + 1, 1))
    pixels = decode_image(encode_image(image))[0]
    assert np.abs(pixels[: len(colors)] - pixels[-1]).min() > 100


def test_twelve_bits_of_color_fill_the_range():
    def build_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, row = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), struct.pack(">B3H", 0, 4095, 1365, 0)
    chunks = (
        build_chunk(b"IHDR", header) + build_chunk(b"IDAT", zlib.compress(row)) + build_chunk(b"IEND", b"")
    )
    assert decode_image(b"\x89PNG\r\n\x1a\n" + chunks).tolist() == [[[255, 85, 0]]]


def test_the_first_preprocessing_version_is_unchanged():
    assert read_image(encode_image(Image.new("LA", (1, 1), (255, 9))), 640, 1).getpixel((0, 0)) == (255,) * 3
    assert (
        read_image(encode_image(Image.new("I;16", (1, 1), 4095), "TIFF"), 640, 1).getpixel((0, 0))
        == (16,) * 3
    )


def test_cmyk_keeps_its_colors():
    assert np.abs(decode_image(encode_image(SMALL.convert("CMYK"), "JPEG", quality=100)) - SMALL).mean() < 2


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_a_large_image_is_shrunk_as_it_is_read(image_format):
    assert read_image(encode_image(Image.new("L", (3900, 2600)), image_format), 640).size == (975, 650)


def test_past_the_limits_an_image_is_refused_unread(monkeypatch):
    content = encode_image(SMALL)
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + content[24:29]
    with pytest.raises(InvalidImageError, match="above the limit of 175,000,000 pixels"):
        decode_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    monkeypatch.setattr(image_loading, "MAX_FILE_BYTES", 100)
    with pytest.raises(InvalidImageError, match="bytes are above the limit of 100"):
        decode_image(content)


@pytest.mark.filterwarnings("ignore:::PIL")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.sampled_from(["BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP"]), st.integers(0, 400), st.binary(max_size=4)
)
def test_a_damaged_file_gives_an_image_or_a_reason(image_format, offset, noise):
    content = encode_image(SMALL, image_format, exif=create_exif(6))
    try:
        outcome = read_image(content[:offset] + (noise and noise + content[offset + len(noise) :]), 640).mode
    except InvalidImageError as error:
        outcome = error.reason
    assert outcome == "RGB" or outcome.startswith("it is")


def test_a_thumbnail_is_small_upright_and_carries_only_pixels():
    content, media_type = create_thumbnail(
        encode_image(TEMPLE, "JPEG", exif=create_exif(6), comment="<script>"), 100
    )
    image = Image.open(io.BytesIO(content))
    assert (media_type, image.format, image.size) == ("image/jpeg", "JPEG", (67, 100))
    assert not image.getexif()
    assert b"<script>" not in content
    with pytest.raises(ValueError, match="none of the formats"):
        create_thumbnail(b"<svg></svg>")


def test_a_directory_is_listed_with_subdirectories_and_without_other_files(tmp_path, monkeypatch):
    for name in ["b.JPG", "cats/é 1.png", "cats/notes.txt", "._b.JPG", ".cache/c.png", "d.png/e.webp"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a").symlink_to(tmp_path / "cats")
    (tmp_path / "cats/up").symlink_to(tmp_path)
    actual = list_images(tmp_path)
    assert actual.ids == ["b.JPG", "cats/é 1.png", "d.png/e.webp"]
    assert list(actual.skipped) == ["a/", "cats/notes.txt", "cats/up/"]
    monkeypatch.setattr(listing, "MAX_FILE_COUNT", 2)
    with pytest.raises(ValueError, match="above the limit of 2 files"):
        list_images(tmp_path)


def test_a_directory_without_images_is_refused(tmp_path):
    (tmp_path / "a.heic").touch()
    with pytest.raises(ValueError, match=r"holds no images.*a\.heic is not one"):
        list_images(tmp_path)
    with pytest.raises(FileNotFoundError):
        list_images(tmp_path / "missing")


def test_vectors_are_those_of_transformers_one_image_at_a_time(image_encoder):
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(image_encoder.name, backend="pil")
    model, images = AutoModel.from_pretrained(image_encoder.name), [TEMPLE, FLOWER, SMALL]

    def embed_reference(image, **options):
        vector = model(**processor(image, return_tensors="pt", **options)).pooler_output[0].detach().numpy()
        return vector / np.linalg.norm(vector)

    first = replace(image_encoder, preprocessing_version=1)
    for image, vector in zip(images, first.embed(map(encode_image, images)).vectors, strict=True):
        np.testing.assert_allclose(vector, embed_reference(image), atol=1e-5)
    squares = [np.asarray(image.resize((224, 224))) for image in images]
    mean = sum(embed_reference(square, do_resize=False) for square in squares)
    for axis in (0, 1):
        (vector,) = image_encoder.embed(
            [encode_image(Image.fromarray(np.concatenate(squares, axis)))]
        ).vectors
        np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-5)


def test_unusual_images_are_embedded_and_bad_files_are_named_and_omitted(image_encoder, tmp_path, caplog):
    contents = {
        "temple.png": encode_image(TEMPLE),
        "cut.jpg": encode_image(TEMPLE, "JPEG")[:5000],
        "turned.png": encode_image(TEMPLE.rotate(90, expand=True), exif=create_exif(6)),
        "empty.jpg": b"",
        "large.jpg": encode_image(TEMPLE.resize((4480, 2989)), "JPEG"),
        "text.png": b"not an image",
        "flower.jpg": encode_image(FLOWER.convert("L"), "JPEG"),
        "strip.png": encode_image(Image.new("RGB", (60_000, 3))),
        "dot.png": encode_image(Image.new("1", (1, 1))),
        "text again.png": b"not an image",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.png")
    paths = [tmp_path / name for name in [*contents, "pipe.png", "gone.png"]]

    result = embed_to_file(image_encoder, paths, tmp_path / "work")
    assert result.indices.tolist() == [0, 2, 4, 6, 7, 8]
    assert caplog.messages == [f"left out {paths[row]}: {reason}" for row, reason in result.errors.items()]
    _, turned, large, flower, *_ = result.vectors @ result.vectors[0]
    assert turned > 0.9999
    assert large > 0.95
    assert flower < 0.5

    in_memory = image_encoder.embed(paths[:2] + paths[-2:])
    assert list(in_memory.errors) == [1, 2, 3]
    np.testing.assert_allclose(in_memory.vectors, result.vectors[:1], atol=1e-5)

    paths[1].write_bytes(contents["flower.jpg"])
    repaired = embed_to_file(image_encoder, paths[:2], tmp_path / "work")
    np.testing.assert_array_equal(repaired.vectors, result.vectors[[0, 3]])
