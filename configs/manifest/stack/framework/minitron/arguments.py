"""The command line."""

import argparse
from functools import cache


@cache
def get_args():
    parser = argparse.ArgumentParser()
    parser.add_argument("--train-iters", type=int, default=5)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--clip-grad", type=float, default=1.0)
    parser.add_argument("--save", help="a file for the weights")
    parser.add_argument("--use-fused-ops", action="store_true")
    parser.add_argument("--cosine-decay", action="store_true")
    return parser.parse_args()
