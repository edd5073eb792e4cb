from docstrings import trainer


def train(config):
    trainer(**config).train()
