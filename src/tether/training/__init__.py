"""Train, evaluate and load policies."""

from tether.training.acting import TrainedPolicy, load
from tether.training.evaluation import evaluate
from tether.training.run import Run, train

__all__ = ["Run", "TrainedPolicy", "evaluate", "load", "train"]
