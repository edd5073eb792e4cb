from docstrings import trainer

from evaluators import hooked


def train(job):
    hooked(job, trainer(**job.config).train)()
