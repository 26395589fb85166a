"""The experiments of Zhu, Lafferty and Ghahramani (2003), section 4.

The paper leaves some things open. It gives no coordinates for its synthetic examples: our chess board has 4 × 4 squares
of 5 × 5 points, 1 apart within a square and 3 between squares. We read its "tf.idf" as count × log(documents / documents
with the term), within the two groups. For odd against even, the 400 images of each digit are drawn once, at random.
"""

from pathlib import Path

from sparseharmonic.app.benchmarks.trials import Progress, run_trials
from sparseharmonic.app.benchmarks.zhu2003.report import write_report
from sparseharmonic.app.benchmarks.zhu2003.tasks import load_tasks

__all__ = ["reproduce_paper"]


def reproduce_paper(
    data_directory: Path,
    output_directory: Path,
    trials: int = 20,
    seed: int = 0,
    progress: Progress | None = None,
) -> str:
    """Run the experiments, write their figures and tables into ``output_directory``, and return the tables."""
    experiments = load_tasks(Path(data_directory))
    results = run_trials(experiments, range(seed, seed + trials), Path(output_directory, "trials"), progress)
    return write_report(experiments, results, Path(output_directory))
