"""Name what is in each image, with a ResNet-18 trained on ImageNet."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from checkpoints import Checkpoint
from inputs import new_parser, positive_integer
from models.resnet import ResNet18
from PIL import Image, ImageOps, UnidentifiedImageError

import braze as torch

IMAGENET_CLASSES = Path(__file__).with_name("imagenet_classes.txt")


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


def prepare(image: Image.Image, recipe: dict[str, Any]) -> torch.Tensor:
    """Scale the shorter side, cut out the centre and normalise, as the checkpoint's recipe says."""
    size = recipe["input_size"][-1]
    shorter = int(size / recipe["crop_pct"])
    scaled = [extent * shorter // min(image.size) for extent in image.size]
    image = image.resize(scaled, Image.Resampling[recipe["interpolation"].upper()])
    left, top = (round((extent - size) / 2) for extent in scaled)
    pixels = torch.tensor(np.array(image.crop((left, top, left + size, top + size)))) / 255
    return ((pixels - torch.tensor(recipe["mean"])) / torch.tensor(recipe["std"])).permute(2, 0, 1)


def class_names(settings: dict[str, Any]) -> list[str]:
    imagenet = IMAGENET_CLASSES.read_text(encoding="utf-8").splitlines()
    count = settings["num_classes"]
    numbered = [f"class {index}" for index in range(count)]
    return settings.get("label_names") or (imagenet if count == len(imagenet) else numbered)


def load(checkpoint: Checkpoint) -> tuple[ResNet18, dict[str, Any]]:
    settings = checkpoint.settings("config.json", {"architecture": "resnet18"})
    model = ResNet18(settings["num_classes"])
    checkpoint.fill(model, checkpoint.weights())
    return model.eval(), settings


def main() -> None:
    parser = new_parser(__doc__, model="timm/resnet18.a1_in1k")
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_argument("--top", type=positive_integer, default=5, help="classes to show (%(default)s)")
    arguments = parser.parse_args()

    # A mistyped path should not wait for a download.
    for path in arguments.images:
        if not path.exists():
            sys.exit(f"{path}: No such file or directory")
    model, settings = load(Checkpoint(arguments.model))
    model.to(arguments.device)
    names = class_names(settings)
    for path in arguments.images:
        image = prepare(read_image(path), settings["pretrained_cfg"]).to(arguments.device)
        with torch.no_grad():
            probabilities, classes = model(image[None])[0].softmax(0).topk(min(arguments.top, len(names)))
        print(path)
        for probability, index in zip(probabilities.tolist(), classes.tolist()):
            print(f"  {probability:6.1%}  {names[index]}")


if __name__ == "__main__":
    main()
