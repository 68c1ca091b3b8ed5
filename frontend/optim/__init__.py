"""Optimizers and learning rate schedules."""

from braze.optim import lr_scheduler, swa_utils
from braze.optim.adam import Adam
from braze.optim.adam_variants import Adamax, NAdam, RAdam
from braze.optim.adamw import AdamW
from braze.optim.adaptive import Adadelta, Adagrad, RMSprop
from braze.optim.asgd import ASGD
from braze.optim.lbfgs import LBFGS
from braze.optim.muon import Muon
from braze.optim.optimizer import Optimizer
from braze.optim.rprop import Rprop
from braze.optim.sgd import SGD
from braze.spellings import add_module

for _optimizer in (Adadelta, Adagrad, Adamax, NAdam, RAdam, RMSprop):
    add_module(f"{__name__}.{_optimizer.__name__.lower()}", **{_optimizer.__name__: _optimizer})
