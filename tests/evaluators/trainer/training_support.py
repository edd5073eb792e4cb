"""Small data, and jobs run in the test's own process."""

import numpy as np

from evaluators.job import Job, JobSpec
from evaluators.settings import Context
from evaluators.trainer.training.settings import TrainerSettings

CELL = "|nor_conv_3x3~0|+|avg_pool_3x3~0|skip_connect~1|+|skip_connect~0|nor_conv_1x1~1|none~2|"
DARTS_NORMAL = (
    "|sep_conv_3x3~0|sep_conv_3x3~1|+|sep_conv_3x3~0|sep_conv_3x3~1|"
    "+|skip_connect~0|sep_conv_3x3~1|+|skip_connect~0|dil_conv_3x3~2|"
)
DARTS_REDUCTION = (
    "|max_pool_3x3~0|max_pool_3x3~1|+|max_pool_3x3~1|skip_connect~2|"
    "+|max_pool_3x3~0|skip_connect~2|+|max_pool_3x3~1|skip_connect~2|"
)


def stripes(count=90, side=8, seed=0):
    """Noisy colour images; the class is the channel that has bright rows."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    pixels = rng.integers(0, 160, (count, side, side, 3), dtype=np.uint8)
    pixels[np.arange(count), ::2, :, labels] += 60
    return pixels, labels


def write_stripes(path, **more):
    pixels, labels = stripes()
    np.savez(path, x_train=pixels, y_train=labels, **more)
    return str(path)


def context(space="nb201", genes=(), metric="val_acc", wanted=(), device="cpu"):
    return Context(space, frozenset(genes), metric, 9, frozenset(wanted), device)


def tiny(data, **settings):
    sizes = {} if "model" in settings else {"width": 4, "depth": 1}
    return TrainerSettings(data=data, **{"batch_size": 16, **sizes, **settings})


class Recording:
    """A channel that keeps what a job sends."""

    def __init__(self, folder):
        self.folder, self.reports, self.checkpoints = folder, {}, {}

    def reported(self, epoch, metrics):
        self.reports[epoch] = metrics

    def new_folder(self):
        folder = self.folder / str(len(self.checkpoints))
        folder.mkdir(parents=True)
        return folder

    def saved(self, epoch, folder):
        self.checkpoints[epoch] = folder

    def converged(self):
        pass

    def stop_requested(self):
        return False


def job(channel=None, config=None, epochs=(0, 9), checkpoint=None, device="cpu", metric="val_acc"):
    config = {"arch": CELL} if config is None else config
    return Job(JobSpec("key", config, 7, metric, *epochs, 9), channel, checkpoint, device)


def train(evaluator, folder, **options):
    recording = Recording(folder)
    evaluator.train(job(recording, **options))
    return recording
