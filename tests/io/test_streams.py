"""Reading and writing in chunks agrees with doing it whole, and holds one chunk at a time."""

import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

from sparseharmonic.app.cli import output
from sparseharmonic.app.io.pool import Columns, read_items, read_pool
from sparseharmonic.app.io.streams import stream_pool
from sparseharmonic.app.io.writers import write_chunks

TABLES = ["csv", "parquet", "jsonl", "xlsx"]
FEATURES = np.arange(22).reshape(11, 2) / 4
ITEMS = pd.DataFrame({"id": [f"0{row}" for row in range(11)], "text": [f"é, {row}" for row in range(11)]})


def save_frame(frame, path):
    write_chunks([frame], path)
    return path


def get_result_or_error(action):
    try:
        return action()
    except ValueError as error:
        return str(error).splitlines()[0]


def read_whole(features, items, columns):
    pool = read_pool(features, items, columns)
    ids = pool.listing.ids or [str(row) for row in range(pool.features.shape[0])]
    return ids, pool.listing.shown.get("text", []), sparse.csr_array(pool.features).toarray().tolist()


def read_stream(features, items, columns, batch_size):
    ids, texts, numbers = [], [], []
    for chunk in stream_pool(features, items, columns, batch_size=batch_size):
        assert chunk.first_row == len(ids)
        assert 0 < len(chunk.ids) <= batch_size
        ids += chunk.ids
        texts += chunk.shown.get("text", [])
        numbers += sparse.csr_array(chunk.features).toarray().tolist()
    return ids, texts, numbers


@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    kind=st.sampled_from([*TABLES, "frame", "npy", "npy by column", "sparse"]),
    items_format=st.sampled_from([None, *TABLES]),
    with_ids=st.booleans(),
    defect=st.sampled_from([None, None, "missing", "repeated id", "few items", "many items", "no rows"]),
    batch_size=st.integers(1, 12),
)
def test_stream_agrees_with_whole_read(tmp_path, kind, items_format, with_ids, defect, batch_size):
    features, items = FEATURES[: 0 if defect == "no rows" else None].copy(), ITEMS.copy()
    if defect == "missing":
        features[7, 1] = np.nan
    elif defect == "repeated id":
        items.loc[9, "id"] = "01"
    source = pd.DataFrame(features, columns=["x", "y"])
    if with_ids and kind in (*TABLES, "frame"):
        source, items = source.assign(id=items["id"][: len(source)]), ITEMS[::-1]
    if kind in TABLES:
        source = save_frame(source, tmp_path / f"pool.{kind}")
    elif kind == "sparse":
        source = sparse.coo_array(features)
    elif kind != "frame":
        np.save(source := tmp_path / "pool.npy", np.asarray(features, order="C" if kind == "npy" else "F"))
    if defect == "many items":
        items = pd.concat([items, pd.DataFrame({"id": ["spare"], "text": ["more"]})])
    items = items_format and save_frame(
        items[: 6 if defect == "few items" else None], tmp_path / f"items.{items_format}"
    )
    expected = get_result_or_error(lambda: read_whole(source, items, Columns()))
    actual = get_result_or_error(lambda: read_stream(source, items, Columns(), batch_size))
    assert actual == expected
    if defect is None:
        assert expected[1:] == (ITEMS["text"].tolist() if items_format else [], FEATURES.tolist())


@pytest.mark.parametrize("kind", TABLES)
def test_items_stream_without_features(tmp_path, kind):
    path, columns = save_frame(ITEMS, tmp_path / f"items.{kind}"), Columns(text="text", shown=[])
    chunks = list(stream_pool(None, path, columns, batch_size=4))
    assert [(len(chunk.ids), chunk.features, chunk.shown) for chunk in chunks] == [
        (n, None, {}) for n in (4, 4, 3)
    ]
    assert (
        [text for chunk in chunks for text in chunk.text_columns["text"]]
        == read_items(path, columns).text_columns["text"]
        == list(ITEMS["text"])
    )


def test_list_length_is_checked_across_batches():
    for last in ([1.0], None):
        with pytest.raises(ValueError, match="row 3: "):
            list(
                stream_pool(
                    pd.DataFrame({"vector": [[1.0, 2.0], [3.0, 4.0], last]}), None, Columns(), batch_size=2
                )
            )


def test_truncated_array_is_refused_before_the_first_batch(tmp_path):
    np.save(path := tmp_path / "pool.npy", FEATURES)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"pool\.npy is damaged"):
        next(stream_pool(path, None, Columns(), batch_size=1))


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_python_memory_is_independent_of_row_count(tmp_path, kind):
    def measure_peak_memory(count):
        frame = pd.DataFrame({"id": [f"item {row}" for row in range(count)], "x": 0.5})
        chunks = stream_pool(save_frame(frame, tmp_path / f"in.{kind}"), None, Columns(), batch_size=250)
        tracemalloc.start()
        try:
            assert (
                write_chunks((pd.DataFrame({"id": each.ids}) for each in chunks), tmp_path / f"out.{kind}")
                == count
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_memory(500)  # Imports and caches.
    assert measure_peak_memory(10_000) < 1.5 * measure_peak_memory(1_000)


@pytest.mark.parametrize("kind", TABLES)
def test_export_with_extra_columns_can_be_replaced(tmp_path, kind):
    path = tmp_path / f"labels.{kind}"
    first = {"id": ["007"], "text": ["=1"], "label": [None], "confidence": [np.nan], "source": ["unreached"]}
    second = {"id": ["8"], "text": ["b"], "label": ["1-2"], "confidence": [0.25], "source": ["inferred"]}
    chunks = [pd.DataFrame(each).assign(certified=each is second, unfamiliar=0.5) for each in (first, second)]
    assert write_chunks(iter(chunks), path) == 2
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": partial(pd.read_excel, engine="openpyxl")}
    table = read[kind](path) if kind in read else pd.read_json(path, lines=True)
    assert table["certified"].tolist() == [False, True]
    assert table["confidence"].fillna(-1).tolist() == [-1, 0.25]
    listing = read_items(path, Columns(shown=["label"]))
    assert (listing.ids, listing.shown) == (["007", "8"], {"label": ["", "1-2"]})
    output.check_export(path, ["text"])
    with pytest.raises(FileExistsError, match="not an earlier export"):
        output.check_export(path)
    output.write_labels(chunks[0][["id", "label", "confidence", "unfamiliar"]], path)
    output.check_export(path)


@pytest.mark.parametrize("kind", TABLES)
def test_failed_write_keeps_the_previous_file(tmp_path, kind):
    def iter_chunks():
        yield ITEMS
        raise KeyboardInterrupt

    before = (path := save_frame(ITEMS[:2], tmp_path / f"labels.{kind}")).read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write_chunks(iter_chunks(), path)
    with pytest.raises(ValueError, match="a chunk has the columns"):
        write_chunks([ITEMS, ITEMS[["id"]]], path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_storage_error_names_the_file_and_the_cause(tmp_path):
    script = f"""
import pathlib, resource, numpy as np
from sparseharmonic.app.project.feature_files import write_parts
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
write_parts(pathlib.Path({str(tmp_path)!r}), 7, {{"": np.ones((1000, 100))}})
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stderr.endswith(f"File too large: '{tmp_path}/features/7.npy'\n")
