"""Check and time the solver, the graph and the text encoder on a CUDA GPU, on all cores and on one core.

    python -m bench.gpu [solver] [graph] [embedding] [learner]

Run it from the repository's root. Each part asserts that the devices agree, and prints ratios from this one run.
"""

import argparse
from importlib import import_module

PARTS = ["solver", "graph", "embedding", "learner"]

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
for part in parser.parse_args().parts or PARTS:
    print(f"== {part}", flush=True)
    import_module(f"bench.gpu.{part}").main()
