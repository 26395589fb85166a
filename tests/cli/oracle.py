"""A simulated annotator for the manual's tickets, whose classes cycle through billing, delivery and returns."""

import csv
import sys
from pathlib import Path


def get_true_label(id):
    return ["billing", "delivery", "returns"][(int(id[1:]) - 1) % 3]


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def fill_sheet(sheet):
    rows = [row | {"label": get_true_label(row["id"])} for row in read_rows(sheet)]
    with open(sheet, "w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def label_until_goal(directory):
    """Answer what the goal needs, a few at a time as on the page."""
    from sparseharmonic import Project

    project = Project(directory)
    while items := project.next(5):
        project.teach({item.id: get_true_label(item.id) for item in items})


if __name__ == "__main__":
    (label_until_goal if Path(sys.argv[1]).is_dir() else fill_sheet)(sys.argv[1])
