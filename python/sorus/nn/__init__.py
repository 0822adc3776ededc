"""Layers, losses and containers, with PyTorch's names, arguments and `state_dict` keys."""

from sorus.nn.modules import *  # noqa: F403

# isort: split
from sorus.nn import functional as functional
from sorus.nn import init as init
from sorus.nn import utils as utils
from sorus.nn.parameter import Buffer as Buffer
from sorus.nn.parameter import Parameter as Parameter
