"""The priors that users choose from. Each holds its parameters, and is independent of any pool."""

from dataclasses import dataclass

import numpy as np


class Prior:
    """A family of covariance functions, with its parameters."""


@dataclass(frozen=True)
class Biharmonic(Prior):
    """The covariance A⁻¹DA⁻¹ with A = Δ + τD, which does not flatten when labels are few.

    Parameters
    ----------
    tau : float, optional
        The correlation length is about 1/√`tau` edges. By default `tau` follows from the graph's spectrum, kernels
        on the features are added with weights fitted to the labels, and probable label errors are discounted.
        An explicit `tau` gives the graph's covariance alone.

    Raises
    ------
    ValueError
        If `tau` is not positive and finite.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.Biharmonic(0.01)
    Biharmonic(tau=0.01)
    """

    tau: float | None = None

    def __post_init__(self) -> None:
        if self.tau is not None and not 0 < self.tau < np.inf:
            raise ValueError(f"tau must be positive and finite, got {self.tau!r}")


@dataclass(frozen=True)
class Harmonic(Prior):
    """The Gaussian field of Zhu, Lafferty and Ghahramani (2003). It is nearly flat on a large pool with few labels.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.ActiveLearner([[0.0], [1.0], [3.0]], sh.Harmonic()).query(1).shape
    (1,)
    """


@dataclass(frozen=True)
class RBF(Prior):
    """The covariance exp(−γ‖x − x′‖²) + λI on the features as given.

    Parameters
    ----------
    gamma : float, optional
        γ. The default is 1 / the number of features.
    ridge : float, default 1.0
        λ.
    precomputed : bool, default False
        If true, the learner's data is the n × n kernel, and new points are their kernel values against the pool.

    Raises
    ------
    ValueError
        If `gamma` or `ridge` is not positive and finite.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.RBF(gamma=0.5)
    RBF(gamma=0.5, ridge=1.0, precomputed=False)
    """

    gamma: float | None = None
    ridge: float = 1.0
    precomputed: bool = False

    def __post_init__(self) -> None:
        for name, value in (("gamma", 1 if self.gamma is None else self.gamma), ("ridge", self.ridge)):
            if not 0 < value < np.inf:
                raise ValueError(f"{name} must be positive and finite, got {value!r}")


PRIORS: dict[str, type[Prior]] = {"biharmonic": Biharmonic, "harmonic": Harmonic, "rbf": RBF}
