"""Name what is in each image, with one of timm's classifiers."""

import braze

braze.install()

import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
import torch
from checkpoints import Checkpoint
from inputs import new_parser, positive_integer
from PIL import Image, ImageOps, UnidentifiedImageError


def read_image(path: Path) -> Image.Image:
    """Upright, in 8-bit RGB."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except UnidentifiedImageError:
        sys.exit(f"{path}: not an image in a format that Pillow reads")
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"{path}: {getattr(error, 'strerror', None) or error}")
    if image.mode.startswith("I;16"):
        # `convert` would clip these to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def class_names(model: Any) -> list[str]:
    if names := model.pretrained_cfg.get("label_names"):
        return names
    if subset := timm.data.infer_imagenet_subset(model):
        return [synonyms.split(",")[0] for synonyms in timm.data.ImageNetInfo(subset).label_descriptions()]
    return [f"class {index}" for index in range(model.num_classes)]


def main() -> None:
    parser = new_parser(__doc__, model="timm/resnet18.a1_in1k")
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_argument("--top", type=positive_integer, default=5, help="classes to show (%(default)s)")
    arguments = parser.parse_args()

    # A mistyped path should not wait for a download.
    for path in arguments.images:
        if not path.exists():
            sys.exit(f"{path}: No such file or directory")
    model = Checkpoint(arguments.model).image_model().to(arguments.device)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    names = class_names(model)
    for path in arguments.images:
        image = prepare(read_image(path)).to(arguments.device)
        with torch.no_grad():
            probabilities, classes = model(image[None])[0].softmax(0).topk(min(arguments.top, len(names)))
        print(path)
        for probability, index in zip(probabilities.tolist(), classes.tolist()):
            print(f"  {probability:6.1%}  {names[index]}")


if __name__ == "__main__":
    main()
