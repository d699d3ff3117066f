"""Sparse products through cuSPARSE."""

from symgraph.device.binders import Binders
from symgraph.device.cuda.replay import Replay
from symgraph.device.gpu.queue import Action

BINDERS: Binders[Replay, Action] = Binders()
