"""Supervised tuning: accelerate launch train/sft.py --config RECIPE [flags]. The same as `flan train`."""

import sys

from flan.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
