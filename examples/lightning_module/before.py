import lightning as L
from digits import Classifier, training, validation


def train(config):
    L.seed_everything(0)
    trainer = L.Trainer(max_epochs=9, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(Classifier(**config), training, validation)
