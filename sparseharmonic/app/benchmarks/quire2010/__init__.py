"""The experiments of Huang, Jin and Zhou (2010), section 4.

The paper does not say how it scaled features, how it coded tic-tac-toe, or which classes of isolet and vehicle it used.
We standardise on the pool, and take 1, −1 and 0 for x, o and blank; the letters A and B; and bus and saab. QUIRE (λ = 1)
and the SVM (C = 1) share the kernel exp(−‖x − x′‖²/d).

It describes its baselines by citation only. Margin, IDE and DUAL query at random until both classes are seen.

- Margin queries the point nearest to the SVM's boundary (Tong and Koller, 2000).
- Cluster is hierarchical sampling (Dasgupta and Hsu, 2008) on Ward's tree. The SVM sees only the queried labels.
- IDE is the batch rule of Hoi, Jin, Zhu and Lyu (2008) for a batch of one, on their kernel, deformed by the normalised
  Laplacian of our default graph.
- DUAL (Donmez, Carbonell and Bennett, 2007) runs on 20 k-means clusters. It switches phase once five queries lower the
  estimated error by less than 0.005.
"""

from pathlib import Path

from sparseharmonic.app.benchmarks.quire2010.report import write_report
from sparseharmonic.app.benchmarks.quire2010.tasks import load_tasks
from sparseharmonic.app.benchmarks.trials import Progress, run_trials

__all__ = ["reproduce_paper"]


def reproduce_paper(
    data_directory: Path,
    output_directory: Path,
    trials: int = 10,
    seed: int = 0,
    progress: Progress | None = None,
) -> str:
    """Run the experiments, write their figures and tables into ``output_directory``, and return the tables."""
    main, alternatives = load_tasks(Path(data_directory))
    results = run_trials(
        [*main, *alternatives], range(seed, seed + trials), Path(output_directory, "trials"), progress
    )
    return write_report(main, alternatives, results, Path(output_directory))
