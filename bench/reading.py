"""CPU time to read, validate and encode a pool, as `init` does.

    python bench/reading.py [--rows 1000000] [--baseline CHECKOUT] [--only NAME ...]

Each file is read in a new process, after the imports. The peer is pandas, which only parses the file.
``--baseline`` names a checkout of 3efe61f, whose readers are timed in the same run.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

TIMER = """
import logging, sys, time
sys.path.insert(0, {root!r})
import pandas, pyarrow.compute, pyarrow.csv, pyarrow.parquet
from {module} import Columns, read_items, read_pool
logging.disable()
path, items = {path!r}, {items!r}
start = time.process_time()
{statement}
print(time.process_time() - start)
"""
READ_POOL = "read_pool(path, items, Columns(choose=True))"
READ_CSV = "pandas.read_csv(path)"
# By file name: our statement, and the peer's.
CASES = {
    "numbers.csv": (READ_POOL, READ_CSV),
    "mixed.csv": (READ_POOL, READ_CSV),
    "texts.csv": ("read_items(path, Columns(text='text'))", READ_CSV),
    "multiline.csv": ("read_items(path, Columns(text='text'))", READ_CSV),
    "joined.csv": (READ_POOL, f"{READ_CSV}.merge(pandas.read_csv(items), on='id')"),
    "mixed.parquet": (READ_POOL, "pandas.read_parquet(path)"),
    "mixed.jsonl": (READ_POOL, "pandas.read_json(path, lines=True)"),
    "tenth.xlsx": (READ_POOL, "pandas.read_excel(path, engine='openpyxl')"),
}


def write_file(path: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    row_count //= 10 if path.stem == "tenth" else 1
    table = pd.DataFrame({"id": "r" + pd.Series(rng.permutation(row_count)).astype(str)})
    texts = "Order " + table["id"] + ' is late, and the box says "fragile"'
    if path.stem in ("texts", "multiline"):
        table["text"] = texts + ("\nThanks" if path.stem == "multiline" else "")
    else:
        table[list("abcdefghij")] = rng.normal(size=(row_count, 10)).round(5)
    if path.stem in ("mixed", "tenth"):
        days = pd.date_range("2020-01-01", periods=1500).strftime("%Y-%m-%d")
        table = table.iloc[:, :6].assign(
            plan=rng.choice(["free", "pro", "team"], row_count),
            joined=rng.choice(days, row_count),
            note=texts,
        )
    if path.stem == "joined":
        table[["id"]].assign(text=texts).sample(frac=1, random_state=0).to_csv(
            path.with_stem("items"), index=False
        )
    if path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, {".csv": "to_csv", ".parquet": "to_parquet", ".xlsx": "to_excel"}[path.suffix])(
            path, index=False
        )


def measure_seconds(
    statement: str, path: Path, root: Path, module: str = "sparseharmonic.app.io.pool"
) -> float:
    items = str(path.with_stem("items")) if path.stem == "joined" else None
    script = TIMER.format(root=str(root), module=module, path=str(path), items=items, statement=statement)
    return float(subprocess.check_output([sys.executable, "-c", script], text=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    arguments, root = parser.parse_args(), Path(__file__).resolve().parents[1]
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as directory:
            write_file(path := Path(directory, name), arguments.rows)
            seconds, peer = (measure_seconds(statement, path, root) for statement in CASES[name])
            line = f"{name:14} {seconds:6.2f} s   pandas {peer / seconds:5.2f}x"
            if arguments.baseline:
                baseline = measure_seconds(
                    CASES[name][0], path, arguments.baseline, "sparseharmonic.app.tables.pool"
                )
                line += f"   baseline {baseline / seconds:5.2f}x"
            print(line, flush=True)


if __name__ == "__main__":
    main()
