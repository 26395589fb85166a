"""Pretrained encoders, which map texts and images to float32 vectors of unit length.

    encoder = open_encoder("text")                     # or "image"; a second argument names a model
    record = encoder.record                            # JSON, to be stored beside the vectors
    encoder = reopen_encoder(record)                   # the same model, or a ValueError
    result = encoder.embed(items)                      # in memory
    result = embed_to_file(encoder, items, directory)  # streams, logs progress, and resumes

The models' libraries are optional, and are imported only when a model is opened.
"""

from sparseharmonic.app.embeddings.class_names import build_class_texts
from sparseharmonic.app.embeddings.encoder import (
    MULTILINGUAL,
    Embeddings,
    Encoder,
    open_encoder,
    reopen_encoder,
    select_text_encoder,
)
from sparseharmonic.app.embeddings.image_loading import create_thumbnail
from sparseharmonic.app.embeddings.listing import Listing, list_images
from sparseharmonic.app.embeddings.stream import embed_to_file

__all__ = [
    "MULTILINGUAL",
    "Embeddings",
    "Encoder",
    "Listing",
    "build_class_texts",
    "create_thumbnail",
    "embed_to_file",
    "list_images",
    "open_encoder",
    "reopen_encoder",
    "select_text_encoder",
]
