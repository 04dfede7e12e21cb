"""A reward model: accelerate launch train/reward.py --model M --data D [flags]. The same as `flan reward`."""

import sys

from flan.cli.main import main

if __name__ == "__main__":
    main(["reward", *sys.argv[1:]])
