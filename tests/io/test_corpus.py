"""Every file in corpus.toml is read with its correct values, or is refused with its cause."""

import logging
import math
import re
import tomllib
from pathlib import Path

import pytest
from scipy import sparse

from sparseharmonic.app.io.edges import read_edges
from sparseharmonic.app.io.label_codecs import create_codec
from sparseharmonic.app.io.label_studio import read_export
from sparseharmonic.app.io.labels import read_label_table
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.pool import Columns, read_items, read_pool

CORPUS = tomllib.loads(Path(__file__).with_name("corpus.toml").read_text(encoding="utf-8"))
DEFAULTS = CORPUS.pop("defaults")
INPUT_KEYS = {
    "text",
    "name",
    "saved_as",
    "columns",
    "options",
    "target",
    "pool_columns",
    "known_names",
    "warning",
}


def read_pool_values(path, case, options):
    rows = read_pool(path, None, Columns(**case.get("columns", {})), options)
    texts = next(iter(rows.listing.shown.values()), None)
    return {"ids": rows.listing.ids, "texts": texts, "features": rows.features.tolist()}


def read_item_values(path, case, options):
    items = read_items(path, Columns(**case.get("columns", {})), options)
    return {"ids": items.ids, "shown": items.shown}


def read_label_values(path, case, options):
    codec = create_codec(case.get("target", "class"))
    names = {key: case.get(key, ()) for key in ("pool_columns", "known_names")}
    sheet = (read_export if path.suffix == ".json" else read_label_table)(
        path, "id", options, codec=codec, **names
    )
    parse = codec.create_parser([record.label for record in sheet.answers], sheet.number_format)
    return {
        "labels": {record.id: parse(record.label) for record in sheet.answers if record.label},
        "weights": [record.weight or math.inf for record in sheet.answers],
    }


def read_edge_values(path, case, options):
    rows = read_edges(path, None, Columns(**case.get("columns", {})), options)
    ids, upper = rows.listing.ids, sparse.triu(rows.features).tocoo()
    return {
        "ids": ids,
        "edges": [[ids[i], ids[j], w] for i, j, w in zip(*upper.coords, upper.data, strict=True)],
    }


READERS = {
    "pool": read_pool_values,
    "features": read_pool_values,
    "items": read_item_values,
    "labels": read_label_values,
    "edges": read_edge_values,
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in CORPUS for name in CORPUS[kind]])
def test_file(tmp_path, caplog, kind, name):
    caplog.set_level(logging.WARNING, "sparseharmonic")
    case = DEFAULTS.get(kind, {}) | CORPUS[kind][name]
    path = tmp_path / case.get("name", "table.csv")
    path.write_bytes(case["text"].encode(case.get("saved_as", "utf-8")))
    options = ReadOptions(**case.get("options", {}))
    if "error" in case:
        with pytest.raises(ValueError, match=case["error"]):
            READERS[kind](path, case, options)
        return
    actual = READERS[kind](path, case, options)
    expected = {key: value for key, value in case.items() if key not in INPUT_KEYS}
    assert expected
    assert {key: actual[key] for key in expected} == expected
    if "warning" in case:
        assert re.search(case["warning"], caplog.text)
    elif kind in ("items", "labels"):
        assert not caplog.text
