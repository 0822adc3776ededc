"""Optimizers and learning-rate schedulers."""

from sorus.optim import lr_scheduler
from sorus.optim.fused import SGD, Adam, AdamW, RMSprop
from sorus.optim.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
