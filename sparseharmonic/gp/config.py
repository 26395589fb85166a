"""The statistical constants and switches of the model. docs/model.md gives the formula that each one enters."""

# ruff: noqa: RUF009 (the defaults are immutable)

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.gp.priors import Biharmonic, Harmonic, Prior

Proportions = str | Mapping[Any, float] | None


class LogNormal(NamedTuple):
    """A prior on a positive parameter."""

    median: float
    log_std: float

    def multiply(self, factor: float) -> "LogNormal":
        return LogNormal(self.median * factor, self.log_std)

    def transform(self, z_scores: FloatArray) -> FloatArray:
        """Return the parameter values at these standard normal `z_scores`."""
        return self.median * np.exp(self.log_std * z_scores)


class GraphVariance(NamedTuple):
    """The log-normal prior of the graph term's variance, whose median depends on the task."""

    per_class: float
    tags: float
    secondary: float  # for numbers, and beside node features
    log_std: float


@dataclass(frozen=True)
class ModelConfig:
    """The defaults are those of the default prior. With every switch off, the model is the plain GP of `prior`."""

    # Options of the caller.
    prior: Prior = Biharmonic()
    tol: float | None = None  # of solves; None selects the prior's default
    proportions: Proportions = None  # for class mass normalisation
    exhaustive: int = 3000  # A pool of at most this many rows is not coarsened.
    looks_ahead: bool = True  # The strategy reads whole columns of the covariance.
    distributions: bool = False  # The harmonic prior: every row of the mean sums to 1.

    # Switches.
    fit_covariance: bool = True
    normalize_variance: bool = True
    discount_errors: bool = True
    calibrate: bool = True
    balance_classes: bool = True
    correct_search_bias: bool = True
    explore: bool = True

    # The graph term.
    max_tau: tuple[float, float] = (0.005, 0.02)  # for the long and for the short range
    max_modes: tuple[float, float] = (40, 200)
    min_modes: float = 4
    max_long_range_classes: int = 10
    min_nugget: float = 2.0
    nugget_noise: float = 0.5

    # The feature terms.
    component_count: int = 256
    spectrum_power: float = 0.25
    whitening: float = 0.5
    node_smoothing: float = 0.2

    # Hyperpriors. The variances are relative to each other.
    graph_variance: GraphVariance = GraphVariance(per_class=1.5, tags=0.3, secondary=0.15, log_std=1.3)
    noise_variance: LogNormal = LogNormal(0.1, 1.0)  # and that of the constant
    term_variance: LogNormal = LogNormal(1.25, 1.0)  # of the Laplacian and the Gaussian kernel
    linear_variance: LogNormal = LogNormal(0.25, 1.0)  # for classes; otherwise `term_variance`
    cold_start_labels: float = 8
    kernel_scale: LogNormal = LogNormal(1.0, 0.4)

    # The likelihoods.
    error_rate: LogNormal = LogNormal(0.005, 1.5)
    min_error_probability: float = 0.15
    inverse_temperature: LogNormal = LogNormal(2.8, 0.35)
    optimism: tuple[float, int] = (1.3, 30)  # a factor, and the number of targets up to which it is squared
    overdispersion: float = 3.0
    tag_threshold: LogNormal = LogNormal(0.25, 0.5)
    outlier_residual: float = 8.0
    degrees_of_freedom: float = 5.0
    variance_power: float = 0.2
    spread_slope_std: float = 0.3
    max_shrinkage: float = 0.9

    # Hints and searches.
    hint_weight: float = 0.5
    #: The means and standard deviations of two exponents and of the log odds of a random weak label.
    weak_label_prior: tuple[tuple[float, ...], ...] = ((1, 1, -6), (1, 0.15, 2))
    prototype_smoothing: float = 8.0
    #: Where smoothing starts and is complete: by displacement, by Cohen's κ, and by agreement with the seeds.
    prototype_ramps: tuple[tuple[float, float], ...] = ((0, 0.4), (0.4, 0.6), (0.6, 0.7))
    min_independent_labels: int = 5
    search_region: tuple[float, float] = (0.05, 0.3)

    # Acquisition and stopping.
    query_nugget: float = 0.25
    novelty: float = 0.004
    recheck_probability: float = 0.25
    stopping_factors: tuple[float, float] = (10.0, 25.0)
    min_stopping_labels: int = 30

    @classmethod
    def from_prior(cls, prior: Prior, **options: Any) -> "ModelConfig":
        """Return the configuration of `prior`. Only the default prior adapts to the labels."""
        is_default, is_biharmonic = prior == Biharmonic(), isinstance(prior, Biharmonic)
        switches: dict[str, Any] = {
            **dict.fromkeys(
                ["fit_covariance", "normalize_variance", "discount_errors", "correct_search_bias"], is_default
            ),
            **dict.fromkeys(["calibrate", "balance_classes", "explore"], is_biharmonic),
            "distributions": isinstance(prior, Harmonic),
        }
        return cls(prior, **switches | options)
