"""Optimizers and learning rate schedules."""

from braze.optim import lr_scheduler, swa_utils
from braze.optim.adafactor import Adafactor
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
from braze.optim.sparse_adam import SparseAdam
from braze.core.tensor.pickled_names import shared_with_torch
from braze.compat.spellings import add_module

# Files name a class by its module, and PyTorch has one for each optimizer.
for _optimizer in (Adadelta, Adagrad, Adamax, NAdam, RAdam, RMSprop):
    _optimizer.__module__ = f"{__name__}.{_optimizer.__name__.lower()}"
    add_module(_optimizer.__module__, **{_optimizer.__name__: _optimizer})
Adafactor.__module__ = __name__  # This one has none there.

for _members in (dict(globals()), vars(lr_scheduler), vars(swa_utils)):
    for _member in _members.values():
        if isinstance(_member, type) and _member.__module__.startswith(__name__):
            shared_with_torch(_member)
