"""Synthetic predictions with known true labels, and helpers that edit validation samples."""

from dataclasses import replace

import numpy as np

from sparseharmonic.evaluation.assessment import Predictions
from sparseharmonic.evaluation.validation_sample import ValidationSample


def create_predictions(row_count=4000, labeled_count=40, prevalences=(0.6, 0.39, 0.01), max_uncertainty=0.3):
    """Return predictions of three classes with twice the error that their confidence implies, and the true labels."""
    rng = np.random.default_rng(0)
    y, uncertainty = rng.choice(3, row_count, p=prevalences), max_uncertainty * rng.random(row_count) ** 4
    uncertainty[:labeled_count] = 0
    codes = np.where(rng.random(row_count) < 2 * uncertainty, (y + 1) % 2, y)
    return Predictions((0, 1, 2), codes, 1 - uncertainty, np.arange(labeled_count)), y


def extend_sample(sample, count, y, answerable=None, label_count=0):
    """Draw ``count`` more rows, and answer those in the mask ``answerable``."""
    extended = sample.add_batch(count, len(y), label_count)
    rows = [row for row in extended.drawn[len(sample.drawn) :] if answerable is None or answerable[row]]
    return replace(extended, labels=sample.labels | dict(zip(rows, y[rows].tolist(), strict=True)))


def remove_answers(sample, rows):
    return replace(sample, labels={row: label for row, label in sample.labels.items() if row not in rows})


def start_next_round(sample):
    spent = sample.spent + len(sample.drawn)
    return ValidationSample(f"{sample.seed}/{spent}", spent=spent)
