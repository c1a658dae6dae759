"""Time ImageFolder and DataLoader against PyTorch's with torchvision, and print a Markdown table.

Both read the same ImageNet-sized JPEGs in batches of 32, with the Swin training recipe. Each has a
process of its own, and they take turns. No row is timed unless the outputs are distributed alike.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

# Real photos that come with packages of the `examples` extra.
_PHOTOS = (
    ("scikit-learn", "sklearn/datasets/images/china.jpg"),
    ("scikit-learn", "sklearn/datasets/images/flower.jpg"),
    ("matplotlib", "matplotlib/mpl-data/sample_data/grace_hopper.jpg"),
)
_SIZES = ((500, 375), (500, 333), (375, 500), (500, 375))
_FALSE_ALARM = 1e-5  # the chance that one trait of equal distributions is called different

Traits = Sequence[Mapping[str, float]]


def make_photos(folder: Path, count: int) -> None:
    """Different views of each photo, in a class of its own. The files average about 110 kB."""
    chance = np.random.default_rng(0)
    for label, (package, path) in enumerate(_PHOTOS):
        (folder / str(label)).mkdir()
        with Image.open(str(distribution(package).locate_file(path))) as photo:
            for index in range(label, count, len(_PHOTOS)):
                size, bleed = _SIZES[index % len(_SIZES)], chance.uniform(0, 0.05)
                view = ImageOps.fit(photo, size, bleed=bleed, centering=tuple(chance.random(2)))
                view.save(folder / str(label) / f"{index}.JPEG", quality=96, subsampling=0)


def differences(ours: Traits, theirs: Traits) -> list[str]:
    """The traits that a two-sample Kolmogorov-Smirnov test tells apart."""
    limit = math.sqrt(-math.log(_FALSE_ALARM / 2) / 2 * (1 / len(ours) + 1 / len(theirs)))

    def gap(name: str) -> float:
        a, b = (np.sort([sample[name] for sample in side]) for side in (ours, theirs))
        below = [np.searchsorted(side, np.append(a, b), "right") / len(side) for side in (a, b)]
        return float(np.abs(below[0] - below[1]).max())

    return [name for name in ours[0] if gap(name) > limit]


@contextmanager
def _contender(python: str, name: str, folder: str, workers: int) -> Iterator[Callable[[str], Any]]:
    command = python, "-W", "ignore::UserWarning", "-m", "benchmarks.feeding", name, folder
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*command, str(workers)], cwd=Path(__file__).parents[1], **pipes
    ) as child:

        def ask(question: str) -> Any:
            assert child.stdin and child.stdout
            print(json.dumps(question), file=child.stdin, flush=True)
            answer = child.stdout.readline()
            return json.loads(answer) if answer else sys.exit(f"{name} failed in {python}")

        yield ask


def table(
    peer_python: str, workers: Sequence[int] = (1, 4, 8), rounds: int = 5, images: int = 2048
) -> Iterator[str]:
    """The report's lines, each as soon as it is measured."""
    with tempfile.TemporaryDirectory() as folder:
        make_photos(Path(folder), images)
        for row, count in enumerate(workers):
            with ExitStack() as stack:
                ours = stack.enter_context(_contender(sys.executable, "retape", folder, count))
                theirs = stack.enter_context(_contender(peer_python, "torch", folder, count))
                if row == 0:
                    (_, our_pillow), (torch, their_pillow) = ours("versions"), theirs("versions")
                    yield (
                        f"Pillow {our_pillow}; PyTorch {torch} with Pillow {their_pillow}. Images "
                        f"a second: medians of {rounds} rounds, with the range of the ratio.\n"
                    )
                    yield "| Workers | retape | PyTorch | retape / PyTorch |"
                    yield "| ---: | ---: | ---: | ---: |"
                if unlike := differences(ours("traits"), theirs("traits")):  # also a warm-up
                    sys.exit(f"the outputs are not distributed as torchvision's are: {unlike}")
                rates: dict[Any, list[float]] = {ours: [], theirs: []}
                for turn in range(rounds):
                    for contender in (ours, theirs) if turn % 2 else (theirs, ours):
                        rates[contender].append(images / contender("seconds"))
            ratios = np.divide(rates[ours], rates[theirs])
            ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
            cells = (f"{np.median(rate):.0f}" for rate in rates.values())
            yield f"| {count} | {' | '.join(cells)} | {ratio} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.loader", description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python with torch and torchvision")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--images", type=int, default=2048, help="in the folder, and in a turn")
    options = parser.parse_args()
    if min(*options.workers, options.rounds) < 1 or options.images < len(_PHOTOS):
        parser.error(f"needs 1 or more --workers and --rounds, and {len(_PHOTOS)} or more --images")
    if not (python := shutil.which(options.peer_python)):
        parser.error(f"--peer-python: there is no program {options.peer_python}")
    for line in table(os.path.abspath(python), options.workers, options.rounds, options.images):
        print(line, flush=True)


if __name__ == "__main__":
    main()
