# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import adafactor as adafactor
from . import adam as adam
from . import adam_variants as adam_variants
from . import adamw as adamw
from . import adaptive as adaptive
from . import asgd as asgd
from . import elementwise as elementwise
from . import lbfgs as lbfgs
from . import line_search as line_search
from . import lr_scheduler as lr_scheduler
from . import muon as muon
from . import optimizer as optimizer
from . import rows as rows
from . import rprop as rprop
from . import scheduling as scheduling
from . import sgd as sgd
from . import sparse_adam as sparse_adam
from . import step_counts as step_counts
from . import swa_utils as swa_utils
from braze.optim.adafactor import Adafactor as Adafactor
from braze.optim.adam import Adam as Adam
from braze.optim.adam_variants import Adamax as Adamax
from braze.optim.adam_variants import NAdam as NAdam
from braze.optim.adam_variants import RAdam as RAdam
from braze.optim.adamw import AdamW as AdamW
from braze.optim.adaptive import Adadelta as Adadelta
from braze.optim.adaptive import Adagrad as Adagrad
from braze.optim.adaptive import RMSprop as RMSprop
from braze.optim.asgd import ASGD as ASGD
from braze.optim.lbfgs import LBFGS as LBFGS
from braze.optim.muon import Muon as Muon
from braze.optim.optimizer import Optimizer as Optimizer
from braze.optim.rprop import Rprop as Rprop
from braze.optim.sgd import SGD as SGD
from braze.optim.sparse_adam import SparseAdam as SparseAdam
