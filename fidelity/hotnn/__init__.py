"""HOTNN, the hierarchical optimal-transport distance between networks (Yang, Liu and Xu, 2023)."""

from fidelity.hotnn.graphs import Block, CellSequence, Graph, Operation, Weights
from fidelity.hotnn.separable import Layout
from fidelity.hotnn.transport import full_distances

__all__ = ["Block", "CellSequence", "Graph", "Layout", "Operation", "Weights", "full_distances"]
