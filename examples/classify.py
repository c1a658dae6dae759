"""Name what is in a photo, with a ResNet-50 trained on ImageNet.

The first run downloads, from the Hugging Face hub, the weights timm/resnet50.a1_in1k (100 MB;
Wightman, Touvron and Jégou, arXiv:2110.00476), and ImageNet's class names as microsoft/resnet-50
publishes them.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps, UnidentifiedImageError
from safetensors.numpy import load_file

import retape
from retape import Tensor, nn
from retape_vision.models import resnet50

WEIGHTS = "timm/resnet50.a1_in1k", "model.safetensors"
CLASS_NAMES = "microsoft/resnet-50", "config.json"

# How these weights expect their input, as their config.json says.
SIDE, CROP = 224, 0.95
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def open_photo(path: Path) -> Image.Image:
    """The photo as a viewer shows it: upright, in 8-bit RGB, on white where it is transparent."""
    with path.open("rb") as file:  # given the path, Pillow garbles a rotated TIFF
        photo = ImageOps.exif_transpose(Image.open(file))
    if photo.mode.startswith(("I", "F")):  # deep grey, which convert() would clip and not scale
        white = 1 if photo.mode == "F" else 65535
        photo = Image.fromarray(np.asarray(photo, np.float32) * (255 / white) + 0.5).convert("L")
    background = Image.new("RGBA", photo.size, "white")
    return Image.alpha_composite(background, photo.convert("RGBA")).convert("RGB")


def preprocess(photo: Image.Image) -> Tensor:
    """The central square, as a normalised batch of one."""
    x, y, reach = photo.width / 2, photo.height / 2, CROP * min(photo.size) / 2
    square = (x - reach, y - reach, x + reach, y + reach)
    pixels = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, square)) / 255
    return retape.tensor((pixels - MEAN) / STD, dtype=retape.float32).permute(2, 0, 1).unsqueeze(0)


def load_model() -> nn.Module:
    model, weights = resnet50(), load_file(hf_hub_download(*WEIGHTS))
    model.load_state_dict({name: retape.from_numpy(array) for name, array in weights.items()})
    return model.eval()


def load_class_names() -> list[str]:
    names = json.loads(Path(hf_hub_download(*CLASS_NAMES)).read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, help="JPEG, PNG, WebP, TIFF, or another Pillow reads")
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda")
    options = parser.parse_args()
    try:
        batch = preprocess(open_photo(options.photo))
    except UnidentifiedImageError:
        sys.exit(f"cannot read {options.photo} as a photo: unknown format; try a JPEG or PNG")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        sys.exit(f"cannot read {options.photo} as a photo: {reason}")
    try:
        batch = batch.to(options.device)
    except (AssertionError, RuntimeError) as error:
        parser.error(f"--device {options.device}: {error}")
    try:
        model, names = load_model().to(options.device), load_class_names()
    except OSError as error:
        sys.exit(f"cannot download the model from the Hugging Face hub: {error}")

    with retape.no_grad():
        chances, classes = model(batch)[0].softmax(0).topk(5)
    for chance, index in zip(chances.tolist(), classes.tolist()):
        print(f"{chance:6.1%}  {names[index]}")


if __name__ == "__main__":
    main()
