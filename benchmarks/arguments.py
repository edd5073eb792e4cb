"""The flags that the benchmarks' commands share."""

import argparse
from pathlib import Path


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    seeds = range(int(first), int(last or first) + 1)
    if not seeds:
        raise argparse.ArgumentTypeError(f"{text} holds no seed: write the lower one first")
    return seeds


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default="../shared", help="the folder of outside data")
    return parser
