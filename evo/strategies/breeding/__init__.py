"""Breeding candidates, with DEAP's operators."""

from evo.strategies.breeding.breeder import Breeder, Proposal

__all__ = ["Breeder", "Proposal"]
