"""The loader's rows: ImageNet-sized JPEGs in batches of 32, with the Swin training recipe."""

from __future__ import annotations

import math
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from benchmarks import feeding, processes
from benchmarks.contender import Contender

WORKERS = {f"loader_workers{count}": count for count in (1, 4, 8)}

# Real photos that come with packages of the `examples` extra.
_PHOTOS = (
    ("scikit-learn", "sklearn/datasets/images/china.jpg"),
    ("scikit-learn", "sklearn/datasets/images/flower.jpg"),
    ("matplotlib", "matplotlib/mpl-data/sample_data/grace_hopper.jpg"),
)
_IMAGES = 2048
_SIZES = ((500, 375), (500, 333), (375, 500), (500, 375))
_FALSE_ALARM = 1e-5  # the chance that one trait of equal distributions is called different

Traits = Sequence[Mapping[str, float]]


def make_photos(folder: Path, count: int) -> None:
    """Different views of each photo, in a class of its own. The files average about 110 kB."""
    from PIL import Image, ImageOps  # asv imports this module too, without Pillow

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


def measure(task: str, peer_python: str, rounds: int) -> dict[Contender, Sequence[float]]:
    """Seconds per batch. Nothing is timed unless the outputs are distributed alike."""
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.start() as ours,
        processes.start(python=peer_python) as theirs,
    ):
        make_photos(Path(folder), _IMAGES)
        found = ours(feeding.prepare, "retape", folder, WORKERS[task])
        if unlike := differences(found, theirs(feeding.prepare, "torch", folder, WORKERS[task])):
            sys.exit(f"{task}: the outputs are not distributed as torchvision's are: {unlike}")
        runs = {Contender("eager"): ours, Contender("PyTorch"): theirs}
        return processes.take_turns(runs, rounds, feeding.seconds_per_batch)
