"""Tiny `transformers` models for the zoo. Sizes are chosen by their names, and inputs by `forward`'s."""

import copy
import inspect
import random
import re

import numpy as np
import transformers
from transformers.models.auto import modeling_auto

TASKS = [
    "FOR_IMAGE_TEXT_TO_TEXT_",
    "FOR_SEQ_TO_SEQ_CAUSAL_LM_",
    "FOR_MASKED_LM_",
    "FOR_CAUSAL_LM_",
    "FOR_OBJECT_DETECTION_",
    "FOR_SEMANTIC_SEGMENTATION_",
    "FOR_DEPTH_ESTIMATION_",
    "FOR_IMAGE_CLASSIFICATION_",
    "FOR_CTC_",
]
MAPPINGS = [getattr(modeling_auto, f"MODEL_{task}MAPPING_NAMES") for task in [*TASKS, ""]]
SIZED_BY_NAME = False
VOCABULARY, LENGTH, WIDTH, HEADS, LAYERS = 128, 12, 64, 4, 2
DEPTH = r"(\w+_)?(layers?|depth|num_blocks)"
# The first pattern to match a setting's name gives its largest value.
COUNTS = {
    r"\w*vocab_size\w*": VOCABULARY,
    r"\w*(per_tok|per_token|top_k|moe_topk|moe_k|selected_experts)": 2,
    r"n_group|topk_group|first_k_dense_replace|num_dense_layers|\w*shared_experts?": 1,
    r"\w*experts": 4,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    DEPTH: LAYERS,
    r"\w*(intermediate|ffn|_ff|inner|mlp|feed_?forward)(_\w*(size|dim)\w*)?|dff": 48,
    r"sliding_window|attention_window|\w*chunk_size": 8,
    r"max_position_embeddings|n_positions": 512,
    r"num_queries": 10,
}
WIDTHS = {
    r"\w*(key_value|kv|key)_heads?": 2,
    r"mamba_(n|num)_heads|n_mamba_heads": 2 * HEADS,
    r"\w*(heads|n_head|num_head)": HEADS,
    r"qk_[nr]ope_head_dim|rotary_dim|\w*(state_size|d_state)": 8,
    r"\w*(head_dim|head_size|d_head|d_kv|kv_channels|rank)": WIDTH // HEADS,
    r"(mamba_)?n_groups": 1,
    r"\w*(hidden_size|_dim|d_model|n_embd|embedding_size|d_embed|width|hidden_sizes|_dims)\w*|dim": WIDTH,
}


def draw(seed):
    families = sorted({family for mapping in MAPPINGS for family in mapping})
    return random.Random(seed).sample(families, len(families))


def attempts(name, seed):
    """Yield a recipe, a limit on its parameters, and inputs to try. What is shrunk most comes first."""
    found = [mapping[name] for mapping in MAPPINGS if name in mapping]
    usual = transformers.CONFIG_MAPPING[name]().to_dict()
    for model in dict.fromkeys(x if isinstance(x, str) else x[0] for x in (found[0], found[-1])):
        for limits in WAYS:
            recipe = model, name, shrink(usual, limits)
            yield recipe, 12e6, inputs(recipe)


def with_whole_heads(settings):
    """Two heads of their usual size, which other settings often spell out."""
    width, heads = (
        settings.get("hidden_size"),
        settings.get("num_attention_heads") or settings.get("num_heads"),
    )
    if type(width) is not int or type(heads) is not int:
        return COUNTS
    head = settings.get("head_dim") or width // heads
    return COUNTS | {r"(out_)?hidden_size": 2 * head, r"num_(attention_|key_value_)?heads": 2}


def with_every_layer(settings):
    """Other settings may name layers by their numbers, or give a width for each stage."""
    counts = {
        pattern: size for pattern, size in COUNTS.items() if pattern != DEPTH and "chunk" not in pattern
    }
    stages = (
        {"embed_dim": 8 * settings["num_heads"][0]} if isinstance(settings.get("num_heads"), list) else {}
    )
    return stages | {"hidden_sizes": 4 * WIDTH} | counts | WIDTHS


WAYS = [lambda _: COUNTS | WIDTHS, with_whole_heads, with_every_layer, lambda _: COUNTS, lambda _: {}]


def shrink(settings, way):
    limits = way(settings)
    small = {key: shrink_one(key, value, way, limits) for key, value in settings.items()}
    depths = {
        value: small[key]
        for key, value in settings.items()
        if re.fullmatch(DEPTH, key) and type(value) is int
    }
    for key, value in settings.items():
        if (
            isinstance(value, list)
            and depths.get(len(value), len(value)) < len(value)
            and re.search("layer|type|pattern|window", key)
        ):
            kinds = [x for index, x in enumerate(small[key]) if x not in small[key][:index]]
            small[key] = (kinds * len(value))[: depths[len(value)]]
        elif limits and re.search(r"(token|pad|eos|bos|unk)_(id|index)$", key) and type(value) is int:
            small[key] = value if value < VOCABULARY else VOCABULARY - 1 - value % 23
    if limits and type(settings.get("image_size")) is int:
        patch = settings.get("patch_size")
        small["image_size"] = min(
            settings["image_size"], 4 * patch if type(patch) is int and patch > 7 else 64
        )
    if (
        "num_attention_heads" in small
        and settings.get("num_key_value_heads") == settings["num_attention_heads"]
    ):
        small["num_key_value_heads"] = small["num_attention_heads"]
    return small


def shrink_one(key, value, way, limits):
    if isinstance(value, dict) and key not in ("id2label", "label2id"):
        return shrink(value, way) if all(isinstance(x, str) for x in value) else value
    limit = next((size for pattern, size in limits.items() if re.fullmatch(pattern, key)), None)
    if limits and isinstance(value, list | tuple) and (key == "depths" or key in limits):
        return [min(x, limits.get(key, LAYERS)) for x in value]
    return min(value, limit) if type(value) is int and limit is not None else value


def configure(recipe):
    _, family, settings = recipe
    return transformers.CONFIG_MAPPING[family].from_dict(copy.deepcopy(settings))


def build(recipe):
    transformers.logging.set_verbosity_error()
    return getattr(transformers, recipe[0])(configure(recipe))


def setting(settings, names, default):
    """The first of these settings that a configuration has, at any depth."""
    levels = [settings]
    for level in levels:
        levels += [value for value in level.values() if isinstance(value, dict)]
    return next((level[name] for name in names.split() for level in levels if level.get(name)), default)


def inputs(recipe):
    """Yield arguments for `forward`: first with pictures or sound beside the text, then with text alone."""
    settings, generator = recipe[2], np.random.default_rng(0)
    accepted = inspect.signature(getattr(transformers, recipe[0]).forward).parameters

    def only_accepted(**arrays):
        return {name: array for name, array in arrays.items() if name in accepted}

    def noise(*shape):
        return generator.standard_normal((2, *shape), np.float32)

    def text(images=0):
        ids = generator.integers(4, min(100, setting(settings, "vocab_size", 100)), (2, LENGTH + images))
        ids[:, 1 : 1 + images] = setting(settings, "image_token_id image_token_index", 0)
        mask = np.ones_like(ids)
        mask[1, -3:] = 0
        kinds = {"mm_token_type_ids": (ids == ids[0, 1]).astype(np.int64)} if images else {}
        return only_accepted(input_ids=ids, attention_mask=mask, **kinds) if "input_ids" in accepted else {}

    size = setting(settings.get("vision_config") or settings, "image_size", 64)
    picture = (setting(settings, "num_channels", 3), *((size, size) if type(size) is int else size))
    frames, bins = (
        setting(settings, "num_frames frames_per_clip", 2),
        setting(
            settings, "num_mel_bins feature_size input_feat_per_channel feature_projection_input_dim", 80
        ),
    )
    steps = 2 * setting(settings, "max_source_positions", 32)
    series = setting(settings, "context_length", 32), setting(settings, "num_input_channels", 1)
    media = [
        only_accepted(**patches(settings.get("vision_config") or settings, generator))
        if accepted.keys() & {"grid_thw", "image_grid_thw"}
        else {},
        only_accepted(pixel_values=noise(*picture)),
        only_accepted(pixel_values=noise(frames, *picture)),
        only_accepted(pixel_values_videos=noise(frames, *picture)),
        *(
            only_accepted(input_values=noise(*shape))
            for shape in [(4000,), (1, 4000), (setting(settings, "max_length", 64), bins)]
        ),
        *(only_accepted(input_features=noise(*shape)) for shape in [(64, bins), (bins, 64), (bins, steps)]),
        *(only_accepted(past_values=noise(*shape)) for shape in [series, series[:1]]),
    ]
    target = only_accepted(decoder_input_ids=generator.integers(4, 20, (2, 7)))
    placeholders = (16, 4, 1, 17) if setting(settings, "image_token_id image_token_index", None) else (0,)
    for medium in filter(None, media):
        for images in placeholders if "pixel_values" in medium else (0,):
            yield medium | text(images) | target
        if target or text():
            yield medium | target
    if text():
        yield text() | target


def patches(settings, generator):
    """Two pictures of 4 by 4 patches, for the models that take them already cut up."""
    length = (
        3
        * np.prod(setting(settings, "temporal_patch_size", 1))
        * np.max(setting(settings, "patch_size", 14)) ** 2
    )
    rows, grid = generator.standard_normal((32, length), np.float32), np.array([[1, 4, 4]] * 2)
    return {"pixel_values": rows, "hidden_states": rows, "grid_thw": grid, "image_grid_thw": grid}


def call(model, inputs):
    return model(**inputs)


def widen(model):
    model.config._experts_implementation = "eager"  # The grouped product has no float64 form.
    return model.double()
