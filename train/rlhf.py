"""RLOO, GRPO or DPO: accelerate launch train/rlhf.py --model M [flags]. The same as `flan rlhf`."""

import sys

from flan.cli.main import main

if __name__ == "__main__":
    main(["rlhf", *sys.argv[1:]])
