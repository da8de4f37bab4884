#!/usr/bin/env python
"""Train or score a detector: the same function and flags as ``d2-orient train``."""

import sys

from d2_orient.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
