"""The paper's twelve data sets, and other readings of what it leaves open."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import OneHotEncoder

from sparseharmonic.app.benchmarks.paper_data import find_class_rows, load_paper_data
from sparseharmonic.app.benchmarks.quire2010.protocol import BinaryTask

VEHICLES = ("bus", "opel", "saab", "van")
# The paper's name, the file, and the two classes. It does not name those of isolet and vehicle:
# here they are the first two letters and the two largest classes.
DATA_SETS = {
    "austra": ("australian", (0, 1)),
    "digit1": ("digit1", (0, 1)),
    "g241n": ("g241n", (0, 1)),
    "isolet": ("isolet", (0, 1)),
    "titato": ("tictactoe", (0, 1)),
    "vehicle": ("vehicle", (0, 2)),
    "wdbc": ("wdbc", (0, 1)),
    "letterDvsP": ("letter", (3, 15)),
    "letterEvsF": ("letter", (4, 5)),
    "letterIvsJ": ("letter", (8, 9)),
    "letterMvsN": ("letter", (12, 13)),
    "letterUvsV": ("letter", (20, 21)),
}


def load_tasks(data_directory: Path) -> tuple[list[BinaryTask], list[BinaryTask]]:
    """Return the main tasks, and the alternatives, which run only QUIRE and random choice."""
    files = load_paper_data(data_directory, (file for file, _ in DATA_SETS.values()))

    def build_binary_task(name: str, file: str, classes: tuple[int, int]) -> BinaryTask:
        X, y = files[file]
        rows = find_class_rows(y, classes, file)
        selected = X[rows].toarray() if sp.issparse(X) else X[rows]
        if not np.isfinite(selected).all():
            raise ValueError(
                f"{file}.npz: row {rows[np.isfinite(selected).all(axis=1).argmin()]} is not finite"
            )
        return BinaryTask(name, selected.astype(float), (y[rows] == classes[1]).astype(int))

    main = {name: build_binary_task(name, *source) for name, source in DATA_SETS.items()}
    one_hot = OneHotEncoder(sparse_output=False).fit_transform(main["titato"].X)
    alternatives = [
        *(replace(task, variant="scaled to [−1, 1]", feature_range=(-1, 1)) for task in main.values()),
        replace(main["titato"], variant="one-hot", X=one_hot),
        replace(main["titato"], variant="γ doubled", gamma_factor=2),
        *(
            replace(build_binary_task("vehicle", "vehicle", (a, b)), variant=f"{VEHICLES[a]}/{VEHICLES[b]}")
            for a, b in combinations(range(len(VEHICLES)), 2)
            if (a, b) != DATA_SETS["vehicle"][1]
        ),
    ]
    short = [replace(task, methods=("random", "QUIRE"), percents=(5, 10, 20)) for task in alternatives]
    # These two differ from the paper most when nearly all of the pool is labelled.
    long = [
        replace(task, variant="scaled to [0, 1]", feature_range=(0, 1), percents=(5, 10, 20, 80))
        for task in short
        if task.data in ("digit1", "g241n")
    ]
    return list(main.values()), short + long
