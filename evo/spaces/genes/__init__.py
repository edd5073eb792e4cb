"""Genes: their kinds, their values, their conditions and their encoding."""

from evo.spaces.genes.kinds import Choice, Gene, Genome, Integer, Interval, Real, Stepped

__all__ = ["Choice", "Gene", "Genome", "Integer", "Interval", "Real", "Stepped"]
