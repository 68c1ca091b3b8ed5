"""Small `timm` models for the zoo: one of each architecture in turn, with runs of like blocks cut short."""

import itertools
import random

import numpy as np
import timm
import torch

CLASSES = 10
SIZED_BY_NAME = True  # A model that is too big is so with any options.
REPEATS = 2  # Neighbours may differ in more than shape, as Swin's shifted windows do.


def draw(seed):
    """Every architecture in a random order, then again, each time with other models to choose from."""
    generator = random.Random(seed)
    architectures = generator.sample(timm.list_modules(), len(timm.list_modules()))
    return [f"{name}.{turn}" for turn in range(2) for name in architectures]


def attempts(name, seed):
    """Yield a recipe, a limit on its parameters, and inputs to try. Big models come into reach gradually."""
    architecture, turn = name.split(".")
    models = timm.list_models(module=architecture)
    random.Random(seed).shuffle(models)
    for index, model in zip(range(18), itertools.cycle(models[int(turn) :: 2])):
        settings = timm.models.get_pretrained_cfg(model)
        channels, usual, _ = settings.input_size if settings else (3, 224, 224)
        limit = 3e6 * 1.22**index
        if settings and settings.fixed_input_size:
            for size in (64, 128, usual):
                yield (model, {"img_size": size}), limit, images(channels, [size])
        yield (model, {}), limit, images(channels, [64, 96, 128, usual])


def images(channels, sizes):
    generator = np.random.default_rng(0)
    return ({"x": generator.standard_normal((2, channels, size, size), np.float32)} for size in sizes)


def build(recipe):
    name, options = recipe
    model = timm.create_model(name, num_classes=CLASSES, **options)
    for blocks in list(model.modules()):
        if type(blocks) in (torch.nn.Sequential, torch.nn.ModuleList):
            shorten(blocks)
    return model


def shorten(blocks):
    def form(index):
        return [(name, parameter.shape) for name, parameter in blocks[index].named_parameters()]

    runs = [list(run) for shapes, run in itertools.groupby(range(len(blocks)), form) if len(shapes) > 2]
    for index in sorted((index for run in runs for index in run[REPEATS:]), reverse=True):
        del blocks[index]


def call(model, inputs):
    return model(inputs["x"])


def widen(model):
    return model.double()
