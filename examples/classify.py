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
from PIL import Image

import retape
from retape import Tensor, nn
from retape_vision.datasets.folder import default_loader
from retape_vision.models import resnet50

WEIGHTS = "timm/resnet50.a1_in1k", "model.safetensors"
CLASS_NAMES = "microsoft/resnet-50", "config.json"

# How these weights expect their input, as their config.json says.
SIDE, CROP = 224, 0.95
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def preprocess(photo: Image.Image) -> Tensor:
    """The central square, as a normalised batch of one."""
    x, y, reach = photo.width / 2, photo.height / 2, CROP * min(photo.size) / 2
    square = (x - reach, y - reach, x + reach, y + reach)
    pixels = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, square)) / 255
    return retape.tensor((pixels - MEAN) / STD, dtype=retape.float32).permute(2, 0, 1).unsqueeze(0)


def load_model() -> nn.Module:
    model = resnet50()
    model.load_state_dict(retape.load(hf_hub_download(*WEIGHTS)))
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
        batch = preprocess(default_loader(options.photo))
    except OSError as error:
        unopened = error.strerror and f"cannot read {options.photo} as a photo: {error.strerror}"
        sys.exit(unopened or str(error))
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
