"""Breeding candidates, with DEAP's operators."""

from evo.evolution.breeder import Breeder, Proposal

__all__ = ["Breeder", "Proposal"]
