"""The model behind every interface: `fit(pool, training_data)`."""

from sparseharmonic.gp.config import ModelConfig, Proportions
from sparseharmonic.model.model import Model, fit
from sparseharmonic.model.pool import GraphPool, KernelPool, Pool
from sparseharmonic.model.prior_mean import ClassPrototypes, WeakLabels
from sparseharmonic.model.training_data import Label, LabelSet, TrainingData

__all__ = [
    "ClassPrototypes",
    "GraphPool",
    "KernelPool",
    "Label",
    "LabelSet",
    "Model",
    "ModelConfig",
    "Pool",
    "Proportions",
    "TrainingData",
    "WeakLabels",
    "fit",
]
