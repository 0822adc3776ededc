"""The part of `nn.functional` that is written in C++."""

from sorus import _C

globals().update(_C.namespace("nn.functional"))
