"""The settings of a simulation."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparseharmonic.acquisition.strategies import STRATEGIES
from sparseharmonic.backends import validate_device
from sparseharmonic.gp.priors import PRIORS


@dataclass(frozen=True)
class Settings:
    """What to simulate. Trial t starts with no labels and uses the seed ``seed + t``."""

    strategies: Sequence[str] = ("risk", "random")
    baselines: Sequence[str] | None = None  # None selects all that apply.
    prior: str = "biharmonic"
    budget: int = 100
    batch: int = 10
    checkpoints: Sequence[int] | None = None
    trials: int = 3
    seed: int = 0
    pca: int | None = None
    max_rows: int | None = None
    target: str = "class"
    find: str | None = None
    max_error: float | None = None
    tolerance: float | None = None
    device: str = "cpu"  # Baselines always run on the CPU.

    def __post_init__(self) -> None:
        validate_device(self.device)
        choices = (
            ("strategy", self.strategies, STRATEGIES),
            ("prior", [self.prior], PRIORS),
            ("target", [self.target], ("class", "number", "tags")),
        )
        for option, names, known in choices:
            if unknown := [name for name in names if name not in known]:
                raise ValueError(f"there is no {option} {unknown[0]!r}; choose from {', '.join(known)}")
        for option, minimum in {"budget": 1, "batch": 1, "trials": 1, "seed": 0, "max_rows": 2}.items():
            if (value := getattr(self, option)) is not None and value < minimum:
                raise ValueError(f"{option} must be at least {minimum}, got {value}")
        if self.checkpoints and min(self.checkpoints) < 1:
            raise ValueError(f"checkpoints must be at least 1, got {min(self.checkpoints)}")
        if self.find is not None and self.target == "number":
            raise ValueError("--find needs a class or a tag, and the target is 'number'")
        if self.max_error is not None:
            if not 0 < self.max_error < 1:
                raise ValueError(f"max_error must be in (0, 1), got {self.max_error}")
            if self.target == "number" and self.tolerance is None:
                raise ValueError("--max-error with --target number needs --tolerance")

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.trials)

    @property
    def label_counts(self) -> list[int]:
        """The label counts to score at: the checkpoints rounded up to whole batches, and the budget."""
        default = [5, *(step * 10**power for power in range(1, 9) for step in (1, 2, 3, 5, 7))]
        counts = (-(-count // self.batch) * self.batch for count in self.checkpoints or default)
        return sorted({self.budget, *(count for count in counts if count < self.budget)})
