"""A table's parameters in the form that DEHB and SMAC take."""

from ConfigSpace import ConfigurationSpace

from benchmarks.peers.problem import Problem


def configuration_space(problem: Problem, seed: int) -> ConfigurationSpace:
    domains = {name: choices or (0.0, 1.0) for name, choices in problem.domains.items()}
    return ConfigurationSpace(space=domains, seed=seed)
