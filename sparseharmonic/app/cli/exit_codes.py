"""Exit codes. argparse uses 2 for a wrong command line."""

SUCCESS = 0
INVALID_INPUT = 1
SYSTEM_ERROR = 3
NOTHING_TO_DO = 4
INTERRUPTED = 130
BROKEN_PIPE = 141
