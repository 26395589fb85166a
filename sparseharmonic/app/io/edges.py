"""A pool that is given as a graph: a table of edges, a SNAP or KONECT text file, or a Matrix Market file."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.app.io import limits
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.ids import match_ids, normalize_ids, strip_float_suffix
from sparseharmonic.app.io.options import DEFAULT_OPTIONS, ReadOptions
from sparseharmonic.app.io.pool import Columns, ItemList, Rows, read_items
from sparseharmonic.app.io.sources import get_suffix, open_table
from sparseharmonic.app.io.table import Table
from sparseharmonic.app.io.text import has_controls, quote_text
from sparseharmonic.graph import Graph

ENDPOINT_NAMES = {"source": "target", "from": "to", "src": "dst", "node1": "node2", "node_1": "node_2"}
_INTEGER = re.compile("-?[0-9]{1,30}")


class _EdgeList(NamedTuple):
    name: str
    unit: str
    row_numbers: Sequence[int]
    ids: list[str]  # Distinct, as written in the file.
    endpoints: IntArray  # Indices into ``ids``, with shape (2, edge count).
    weights: FloatArray


def read_edges(source: Any, items: Any, columns: Columns, options: ReadOptions = DEFAULT_OPTIONS) -> Rows:
    """Read a graph. Its nodes are ``items`` (a table or an `ItemList`), or else the sorted ids of the edges."""
    if items is None and (columns.id or columns.shown):
        raise ValueError("--id-column and --show name columns of the nodes, so give those with --items")
    nodes = items if items is None or isinstance(items, ItemList) else read_items(items, columns, options)
    if get_suffix(source) and str(source).lower().endswith((".mtx", ".mtx.gz")):
        edges = _read_matrix_market(source, first_id=int(nodes is None or nodes.ids is not None))
    else:
        edges = _read_edge_table(source, columns, options)
    if nodes is None:
        ids = sorted(
            {strip_float_suffix(key) for key in normalize_ids(edges.ids) if key and not has_controls(key)}
        )
        nodes = ItemList(edges.name, ids=sorted(ids, key=int) if all(map(_INTEGER.fullmatch, ids)) else ids)
    ids = nodes.ids or list(map(str, range(len(nodes.row_numbers))))
    matches = match_ids(edges.ids, {key: row for row, key in enumerate(normalize_ids(ids))})
    rows = np.array([-1 if row is None else row for row in matches])[edges.endpoints]

    errors = InputErrors(edges.name)
    for edge, end in np.argwhere(rows.T < 0):
        key, role = edges.ids[edges.endpoints[end, edge]], ("source", "target")[end]
        cause = "holds a control character" if has_controls(key) else f"is not an id in {nodes.name}"
        errors.add(
            f"{edges.unit} {edges.row_numbers[edge]}",
            f"the {role} {quote_text(key)} {cause}" if key else f"the {role} is missing",
        )
    for edge in np.flatnonzero(edges.weights < 0).tolist():
        errors.add(
            f"{edges.unit} {edges.row_numbers[edge]}", f"the weight {edges.weights[edge]:g} is negative"
        )
    errors.raise_if_any()
    graph = Graph.from_edges(rows[0], rows[1], edges.weights, nodes=np.arange(len(ids)))
    return Rows(graph.weights, None, nodes, is_graph=True)


def _read_edge_table(source: Any, columns: Columns, options: ReadOptions) -> _EdgeList:
    import pandas as pd

    with open_table(
        source, [list(ENDPOINT_NAMES), list(ENDPOINT_NAMES.values())], options, is_edge_list=True
    ) as table:
        first_line = getattr(table, "first_line", "")
        if re.match(r"%\s*bip\b", first_line):
            raise ValueError(
                f"{table.name} is bipartite, and its two columns reuse the same ids; make them distinct"
            )
        if "MatrixMarket" in first_line:
            raise ValueError(f"{table.name} is a Matrix Market file; end its name in .mtx")
        if not table.has_header and len(table.columns) > 4:
            raise ValueError(
                f"{table.name} has {len(table.columns):,} columns and no header; name its columns source, target and "
                "weight or, if it is an adjacency matrix, save it as .mtx"
            )
        ends, ignored = _find_endpoint_columns(table), {*map(table.find, columns.ignored)}
        weighted = [index for index in [table.find("weight")] if index is not None and index not in ignored]
        if weighted and not table.has_header:
            log.warning(
                "%s: the third column is read as weights; to leave it out, pass --ignore weight", table.name
            )
        for index, name in enumerate(table.columns):
            if name and index not in {*ends, *weighted, *ignored}:
                log.warning("%s: column %s is not used; weights go in 'weight'", table.name, quote_text(name))
        data = table.read(ends, weighted, keys=ends)
    if not data.row_numbers:
        raise ValueError(f"{table.name} has no edges")
    codes, ids = pd.factorize(np.array(data.texts[0] + data.texts[1], dtype=object))
    endpoints = codes.reshape(2, -1)
    is_first_isolated = not np.isin(endpoints[:, 0], endpoints[:, 1:]).any()
    if not table.has_header and is_first_isolated and not _INTEGER.fullmatch(strip_float_suffix(ids[0])):
        raise ValueError(
            f"{table.name}: its first row may be a header or an edge; give it the header source,target"
        )
    weights = data.features[:, 0] if weighted else np.ones(len(data.row_numbers))
    return _EdgeList(table.name, table.unit, data.row_numbers, ids.tolist(), endpoints, weights)


def _find_endpoint_columns(table: Table) -> list[int]:
    """Return the columns with conventional names or, failing that, the only two beside the weight."""
    for names in ENDPOINT_NAMES.items():
        if None not in map(table.find, names):
            return list(map(table.require, names))
    others = [index for index, name in enumerate(table.columns) if name and index != table.find("weight")]
    if len(others) == 2 and table.find("id") is None:
        return others
    return [table.require("source"), table.require("target")]


def _read_matrix_market(path: Any, first_id: int) -> _EdgeList:
    from scipy.io import mminfo, mmread

    try:
        row_count, column_count, entry_count, _, field, _ = mminfo(path)
        if row_count != column_count or field == "complex":
            raise ValueError(f"it is a {field} matrix of shape {(row_count, column_count)}")
        limits.check_pool(row_count, 0, 16 * entry_count)
        matrix = sparse.coo_array(mmread(path, spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{path} cannot be read as an adjacency matrix in Matrix Market format ({error})"
        ) from None
    ids = list(map(str, range(first_id, first_id + row_count)))
    return _EdgeList(str(path), "entry", range(1, matrix.nnz + 1), ids, np.array(matrix.coords), matrix.data)
