import lightning as L
from digits import Classifier, training, validation

from evaluators import hooked


def train(job):
    L.seed_everything(0)
    trainer = L.Trainer(max_epochs=9, devices=1, logger=False, enable_checkpointing=False)
    hooked(job, trainer.fit)(Classifier(**job.config), training, validation)
