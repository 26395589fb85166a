"""Embedding images, with their colors normalized as the model's configuration specifies."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic.app.embeddings.image_loading import InvalidImageError, open_image_file, read_image
from sparseharmonic.app.embeddings.model_files import Files
from sparseharmonic.app.embeddings.networks import TorchNetwork, Vectors, normalize_rows

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_WINDOW_COUNT = 8
_MAX_ASPECT_RATIO = (
    20  # Preprocessing version 1 upscales the shorter side, which would make a thin strip enormous.
)
_MIN_DECODED_SIDE = 640  # Larger images are decoded at a fraction of their size, but no smaller than this.
_BATCH_SIZE = 8


class ImageModel:
    """A preprocessor and a network. Its vectors have unit length.

    An image is cut along its longer side into windows of about the network's shape, and gets the mean of their
    vectors. Nothing is cropped.
    """

    chunk_size = 64

    def __init__(self, files: Files, preprocessing_version: int, device: str) -> None:
        from PIL import Image
        from transformers import AutoImageProcessor

        if not files.keys() & {"preprocessor_config.json", "processor_config.json"}:
            raise ValueError("it has no preprocessor_config.json, so it is not a model for images")
        self._network = TorchNetwork(files, device)
        # Naming the backend keeps the vectors the same whether or not torchvision is installed.
        self._processor = AutoImageProcessor.from_pretrained(
            files["config.json"].parent, backend="pil", local_files_only=True, trust_remote_code=False
        )
        probe = self._preprocess_image(Image.new("RGB", (224, 224)))
        self._version, self._size = preprocessing_version, (probe.shape[-1], probe.shape[-2])
        self.width = self._network.embed_pixels(probe[None]).shape[1]

    def compute_key(self, image: Any) -> bytes:
        """Return a hash of the image's file. Raises :class:`InvalidImageError` if it cannot be read."""
        with open_image_file(image) as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    def embed(self, images: Sequence[Any]) -> tuple[Vectors, dict[int, str]]:
        """Return a row for each image, and the errors of those whose row is invalid."""
        vectors = np.zeros((len(images), self.width), np.float32)
        errors, by_shape = {}, dict[tuple[int, ...], list[tuple[int, Vectors]]]()
        for row, windows in enumerate(thread_map(self._load_windows_or_error, images)):
            if isinstance(windows, str):
                errors[row] = windows
            else:
                by_shape.setdefault(windows[0].shape, []).extend((row, pixels) for pixels in windows)
        for inputs in by_shape.values():
            for span in split_range(len(inputs), _BATCH_SIZE):
                rows, batch = zip(*inputs[span], strict=True)
                np.add.at(vectors, list(rows), normalize_rows(self._network.embed_pixels(np.stack(batch))))
        return normalize_rows(vectors), errors

    def _load_windows_or_error(self, source: Any) -> list[Vectors] | str:
        from PIL.Image import Resampling

        try:
            image = read_image(source, _MIN_DECODED_SIDE, self._version)
        except InvalidImageError as error:
            return error.reason
        if self._version == 1:
            width, height = (min(side, _MAX_ASPECT_RATIO * min(image.size)) for side in image.size)
            left, top = (image.width - width) // 2, (image.height - height) // 2
            return [self._preprocess_image(image.crop((left, top, left + width, top + height)))]
        width, height = self._size
        ratio = image.width / image.height * height / width
        column_count, row_count = (
            min(max(round(count), 1), MAX_WINDOW_COUNT) for count in (ratio, 1 / ratio)
        )
        resized = image.resize((column_count * width, row_count * height), Resampling.BICUBIC)
        return [
            self._preprocess_image(
                resized.crop((left, top, left + width, top + height)), do_resize=False, do_center_crop=False
            )
            for left in range(0, resized.width, width)
            for top in range(0, resized.height, height)
        ]

    def _preprocess_image(self, image: "Image", **options: bool) -> Vectors:
        # Left to guess which axis holds the colours, the processor misreads an image 3 pixels high.
        channels = np.asarray(image).transpose(2, 0, 1)
        prepared = self._processor(
            images=[channels], input_data_format="channels_first", return_tensors="np", **options
        )
        return np.asarray(prepared["pixel_values"][0], np.float32)
