"""The coarse Gaussian process, which serves queries, cross-validation and estimates without a sparse solve.

Each row belongs to a point, and differs from it by independent noise, the nugget. On a large graph the points are
clusters. On a small pool, or under the RBF prior, they are the rows, and the process is exact.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.coordinates import Coordinates, FeatureSources
from sparseharmonic.gp.covariance import Covariance, DenseCovariance
from sparseharmonic.gp.dense_posterior import DensePosterior
from sparseharmonic.gp.kernels import FeatureKernel
from sparseharmonic.gp.partition import Partition
from sparseharmonic.gp.posterior import Observations

# The exact solve divides the targets by the scales, in single precision.
MAX_SCALE = 100.0


class Regression(NamedTuple):
    """The posterior at the observations. If they outnumber the points, those of each point are merged."""

    posterior: DensePosterior
    rows: IntArray  # of the merged observations
    inverse: IntArray  # for each observation, the index of the merged one
    weights: FloatArray  # and its weight in the merged target

    def compute_leave_one_out_variances(self, noise: FloatArray) -> FloatArray:
        """Return the variance of each observation given the others, including its `noise`."""
        with np.errstate(divide="ignore"):
            total = np.minimum(1 / np.maximum(self.posterior.precisions, 0), 1e100)
        return np.maximum(
            np.maximum(total - self.posterior.observations.noise, 0)[self.inverse] + noise, 1e-100
        )

    def predict_leave_one_out(self, values: FloatArray) -> FloatArray:
        """Return the prediction at each observation from the others' `values`, with a zero prior mean."""
        merged, weights = np.zeros((len(self.rows), values.shape[1])), self.weights[:, None]
        np.add.at(merged, self.inverse, weights * values)
        predictions = self.posterior.predict_leave_one_out(merged)[self.inverse]
        if len(self.rows) == len(self.inverse):
            return predictions
        # Combine the prediction from the other points with the other observations of the same point, by precision.
        noise_fraction = np.maximum(self.posterior.precisions * self.posterior.observations.noise, 0)[
            self.inverse, None
        ]
        precision = noise_fraction / np.maximum(1 - noise_fraction, 1e-12)
        total = precision * predictions + merged[self.inverse] - weights * values
        return total / np.maximum(precision + 1 - weights, 1e-300)


@dataclass(frozen=True, eq=False)
class CoarseProcess:
    covariance: Covariance  # of the points, without the feature kernel
    partition: Partition | None = None  # None if the points are the rows
    nugget_factor: float = 0
    tau: float | None = None  # of a biharmonic graph term
    scales: FloatArray | None = None  # for each point, the factor by which the graph term has been multiplied
    kernel: FeatureKernel | None = None
    sources: FeatureSources = field(default_factory=FeatureSources)
    noise: float = 0  # the variance of every label
    # Each posterior extends the Cholesky factor of the previous one.
    _previous: dict[str, DensePosterior] = field(default_factory=dict, init=False)
    _capped: dict[float, "CoarseProcess"] = field(default_factory=dict, init=False)

    @cached_property
    def sizes(self) -> FloatArray:
        """The number of rows at each point."""
        return np.ones(self.covariance.size) if self.partition is None else self.partition.sizes.astype(float)

    @property
    def representatives(self) -> IntArray:
        """The row that represents each point."""
        return np.arange(self.covariance.size) if self.partition is None else self.partition.representatives

    @cached_property
    def typical_variance(self) -> float:
        """The median prior variance of the points, without the feature kernel."""
        return float(np.median(self.covariance.diagonal(0)))

    @cached_property
    def tabulated(self) -> "CoarseProcess":
        """The process with the feature kernel evaluated at the representatives, and added to `covariance`."""
        if self.kernel is None:
            return self
        assert isinstance(self.covariance, DenseCovariance)
        kernel, matrix, coordinates = (
            self.kernel,
            self.covariance.matrix.copy(),
            self._representative_coordinates,
        )

        def add_block(span: slice) -> None:
            matrix[span] += kernel.evaluate(coordinates.select(span), coordinates)

        thread_map(add_block, split_range(len(matrix), 128))
        return replace(self, covariance=DenseCovariance(matrix), kernel=None)

    def get_points(self, rows: IntArray) -> IntArray:
        return rows if self.partition is None else self.partition.cluster_index[rows].astype(np.intp)

    def get_nugget(self, rows: IntArray) -> FloatArray:
        """Return the variance of labels at `rows` about their points, including the label noise."""
        if self.partition is None:
            return np.full(len(rows), float(self.noise))
        factors = 1 if self.scales is None else self.scales[self.get_points(rows)] ** 2
        return self.noise + self.nugget_factor * factors * self.partition.within_variance[rows]

    def evaluate_kernel(self, first_rows: IntArray, second_rows: IntArray) -> FloatArray:
        assert self.kernel is not None
        first = self.kernel.transform(self.sources, first_rows)
        second = first if second_rows is first_rows else self.kernel.transform(self.sources, second_rows)
        return self.kernel.evaluate(first, second)

    def normalize_variance(self) -> "CoarseProcess":
        """Return the process in which every point has the median variance, including its representative's nugget."""
        assert isinstance(self.covariance, DenseCovariance)
        variances = self.covariance.diagonal(0) + self.get_nugget(self.representatives)
        scales = np.clip(np.sqrt(np.median(variances) / variances), 1 / MAX_SCALE, MAX_SCALE)
        return replace(
            self, covariance=DenseCovariance(scales[:, None] * self.covariance.matrix * scales), scales=scales
        )

    def limit_nugget(self, fraction: float) -> "CoarseProcess":
        """Return the process with the nugget capped at this `fraction` of the mean variance of a point."""
        partition = self.partition
        if partition is None or self.covariance.flat_groups is not None:
            return self
        if fraction not in self._capped:
            variances = self.tabulated.covariance.diagonal(0) / (1 if self.scales is None else self.scales**2)
            factor = min(
                self.nugget_factor,
                fraction * float(variances @ partition.volumes) / len(partition.cluster_index),
            )
            self._capped[fraction] = capped = replace(self, nugget_factor=factor)
            if self.kernel is not None:  # The table does not depend on the nugget.
                vars(capped)["tabulated"] = replace(self.tabulated, nugget_factor=factor)
        return self._capped[fraction]

    def condition_on_rows(
        self, observations: Observations, prior_mean: FloatArray | None = None
    ) -> DensePosterior:
        """Return the posterior of the points of a tabulated process, given observations of rows."""
        rows, targets, noise = observations
        return self.condition_on_points(
            Observations(self.get_points(rows), targets, noise + self.get_nugget(rows)), prior_mean
        )

    def condition_on_points(
        self, observations: Observations, prior_mean: FloatArray | None
    ) -> DensePosterior:
        """Return the posterior of the points. Its cost stops growing once the observations outnumber them."""
        if len(observations.points) > self.covariance.size:
            observations = observations.merge_duplicates()
        return self._update_posterior(self.covariance, observations, prior_mean)

    def fit_regression(self, observations: Observations) -> Regression:
        """Condition on observations of rows, with the feature kernel evaluated at the rows themselves."""
        rows, noise = observations.points, observations.noise + self.get_nugget(observations.points)
        observations, inverse, weights = (
            observations._replace(noise=noise),
            np.arange(len(rows)),
            np.ones(len(rows)),
        )
        if len(rows) > self.covariance.size:
            observations = observations._replace(points=self.get_points(rows)).merge_duplicates()
            inverse = np.searchsorted(observations.points, self.get_points(rows))
            rows, weights = self.representatives[observations.points], observations.noise[inverse] / noise
        covariance, points = (
            (self._row_covariance, rows) if self.kernel else (self.covariance, self.get_points(rows))
        )
        return Regression(
            self._update_posterior(covariance, observations._replace(points=points)), rows, inverse, weights
        )

    def compute_graph_mean(self, regression: Regression) -> FloatArray:
        """Return the posterior mean at the points, without the feature kernel's part."""
        if self.kernel is None:
            return regression.posterior.mean
        return self.covariance.product(self.get_points(regression.rows), regression.posterior.coefficients, 0)

    def compute_kernel_mean(self, regression: Regression) -> FloatArray:
        """Return the feature kernel's part of the mean at the representatives, from the table where possible."""
        assert self.kernel is not None
        rows, coefficients = regression.rows, regression.posterior.coefficients
        points = self.get_points(rows)
        in_table = self.representatives[points] == rows
        table, graph_term = (
            each.covariance.product(points[in_table], coefficients[in_table], 0)
            for each in (self.tabulated, self)
        )
        coordinates = self._representative_coordinates
        others = self.kernel.transform(self.sources, rows[~in_table], coordinates.values.dtype)
        return table - graph_term + self.kernel.evaluate(others, coordinates).T @ coefficients[~in_table]

    def compute_influence(self, regression: Regression, row: int) -> FloatArray:
        """Return the weight of each observation in the mean at `row`."""
        point = row if self.kernel else int(self.get_points(np.array([row]))[0])
        return regression.posterior.shares(point)[regression.inverse] * regression.weights

    @cached_property
    def _representative_coordinates(self) -> Coordinates:
        """Single precision suffices between clusters, whose table is used only for queries and variances."""
        assert self.kernel is not None
        dtype = np.float64 if self.partition is None else np.float32
        return self.kernel.transform(self.sources, self.representatives, dtype).as_columns()

    @cached_property
    def _row_covariance(self) -> Covariance:
        return _RowCovariance(replace(self))  # The copy avoids a reference cycle.

    def _update_posterior(
        self, covariance: Covariance, observations: Observations, prior_mean: FloatArray | None = None
    ) -> DensePosterior:
        try:
            posterior = DensePosterior(covariance, observations, prior_mean, self._previous.get("posterior"))
        except np.linalg.LinAlgError:
            raise ValueError("the kernel is not positive definite on the labelled rows") from None
        self._previous["posterior"] = posterior
        return posterior


class _RowCovariance(Covariance):
    """The graph term between the rows' points, plus the feature kernel between the rows."""

    explicit = True

    def __init__(self, process: CoarseProcess) -> None:
        self._process, self.size = process, int(process.sizes.sum())

    def entries(self, columns: IntArray, rows: IntArray, tol: float) -> FloatArray:
        process = self._process
        graph_term = process.covariance.entries(process.get_points(columns), process.get_points(rows), 0)
        return graph_term + process.evaluate_kernel(columns, rows)
