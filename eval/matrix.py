"""The held-out matrix: python eval/matrix.py --model ADAPTER [--clusters a,b]. Takes the flags of `flan eval`."""

import sys

from flan.cli.main import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
