"""Public scripts run unchanged under the launcher, and give PyTorch's losses."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.libraries import data
from tests.libraries.runs import PROGRAMS, expected_losses, last_report, run

pytestmark = pytest.mark.libraries
COMMITS = {
    "pytorch/examples": "77f55b912142e11fcfdf5b530231fb9c52f181e8",
    "vwxyzjn/cleanrl": "fe8d8a03c41a7ef5b523e2e354bd01c363e786bb",
    "karpathy/nanoGPT": "3adf61e154c3fe3fca428ad6bc3818b27a3b8291",
}
_WORDS = "main.py --data ../words --epochs 1 --emsize 16 --nhid 16 --dropout 0 --lr 1"
_GENERATE = "generate.py --data ../words --words 5"
_STYLE = "neural_style/neural_style.py"
# The folder, the backward passes after which to stop or 0, and commands. One of them trains.
EXAMPLES = {
    "mnist": (0, "main.py --epochs 1 --save-model"),
    "mnist_rnn": (0, "main.py --epochs 1"),
    "mnist_forward_forward": (0, "main.py --epochs 3 --train_size 256 --test_size 100"),
    "vae": (0, "main.py --epochs 2"),
    "siamese_network": (0, "main.py --epochs 3 --dry-run --lr 0.001"),
    "dcgan": (0, "main.py --dataset folder --dataroot ../photos/train --niter 2 --ngf 8 --ndf 8"),
    "regression": (0, "main.py"),
    "word_language_model LSTM": (0, _WORDS, _GENERATE),
    "word_language_model GRU": (0, f"{_WORDS} --model GRU --tied", _GENERATE),
    "word_language_model Transformer": (0, f"{_WORDS} --model Transformer", _GENERATE),
    "super_resolution": (
        0,
        "main.py --upscale_factor 2 --nEpochs 2 --batchSize 2 --lr 0.001",
        "super_resolve.py --input_image ../photos/val/a/0.png --model model_epoch_2.pth "
        "--output_filename large.png",
    ),
    "fast_neural_style": (
        0,
        f"{_STYLE} train --dataset ../photos/train --style-image ../photos/val/a/0.png "
        "--save-model-dir . --epochs 1 --batch-size 2 --image-size 32 --lr 0.0001 "
        "--checkpoint-model-dir . --checkpoint-interval 4",
        f"{_STYLE} eval --content-image ../photos/val/a/1.png --output-image styled.png "
        "--model ckpt_epoch_0_batch_id_4.pth",
    ),
    "time_sequence_prediction": (4, "generate_sine_wave.py", "train.py --steps 1"),
    "reinforcement_learning reinforce": (20, "reinforce.py"),
    "reinforcement_learning actor_critic": (20, "actor_critic.py"),
    "imagenet": (0, "main.py ../colours -a resnet18 -b 8 -j 1 --epochs 2 --lr 0.001"),
    "language_translation": (
        0,
        "main.py --epochs 2 --batch 8 --embed_size 32 --dim_feedforward 32 --enc_layers 2 "
        "--dec_layers 2 --dropout 0 --lr 0.003",
    ),
    "legacy/snli": (
        0,
        "train.py --epochs 2 --batch_size 8 --word_vectors= --dp_ratio 0 --dev_every 2 "
        "--save_every 3 --log_every 1 --train_embed",
    ),
}
_VGG = """
import common, torch, torchvision, pathlib
features = common.seed_weights(torchvision.models.vgg16().features, 0.1)
weights = features.state_dict(prefix="features.")
for layer, shape in (0, (4096, 25088)), (3, (4096, 4096)), (6, (1000, 4096)):
    weights[f"classifier.{layer}.weight"] = torch.zeros(1).expand(shape)
    weights[f"classifier.{layer}.bias"] = torch.zeros(shape[0])
(folder := pathlib.Path(torch.hub.get_dir(), "checkpoints")).mkdir(parents=True)
torch.save(weights, folder / "vgg16-397923af.pth")
"""


@pytest.fixture
def checkout(request, tmp_path, worker_id):
    """Gives a new copy of a repository, which is fetched only once."""

    def make(name):
        kept, commit = request.config.cache.mkdir(f"{Path(name).name}-{worker_id}"), COMMITS[name]
        fetch = "fetch", "--depth=1", f"https://github.com/{name}", commit
        for command in [("init",), fetch, ("checkout", commit)] * (not any(kept.glob("*.md"))):
            subprocess.run(["git", *command], cwd=kept, check=True, capture_output=True)
        unused = shutil.ignore_patterns(".git", "docs", "*.jpg", "*.png", "wikitext-2")
        return shutil.copytree(kept, tmp_path / "checkout", ignore=unused)

    return make


def check(request, folder, limit, commands, **environment):
    def losses(launched):
        seeded = [PROGRAMS / "seeded.py", str(limit)]
        runs = (run([*seeded, *x.split()], launched, folder, **environment) for x in commands)
        return max(map(last_report, list(runs)), key=len)

    found, expected = losses(launched=True), expected_losses(request, losses)
    assert len(set(expected)) > 1
    np.testing.assert_allclose(found, expected, rtol=2e-3)


@pytest.mark.parametrize("name", EXAMPLES)
def test_pytorchs_examples(request, checkout, name):
    root, (limit, *commands) = checkout("pytorch/examples"), EXAMPLES[name]
    folder, home = root / name.split()[0], str(root / "torch_home")
    for place in root / "data", folder / "data":
        data.mnist(place)
    shutil.copy(PROGRAMS / "made_up_torchtext.py", folder / "torchtext.py")
    data.words(root / "words")
    for part in "train/a", "train/bb", "val/a", "val/bb":
        data.pictures(root / "photos" / part)
        data.pictures(root / "colours" / part, plain=True)
    for part in "train", "test":
        data.pictures(folder / "dataset/BSDS300/images" / part, size=256)
    if name == "fast_neural_style":  # it would download VGG-16's weights
        (root / "vgg.py").write_text(_VGG)
        run([root / "vgg.py"], True, root, TORCH_HOME=home)
    # PyTorch would refuse the array that generate_sine_wave.py saves.
    trusting = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    check(request, folder, limit, commands, TORCH_HOME=home, **trusting)


def test_cleanrls_ppo(request, checkout):
    command = "cleanrl/ppo.py --total-timesteps 2048"
    check(request, checkout("vwxyzjn/cleanrl"), 0, [command])


@pytest.mark.parametrize("dtype", ["default", "float16"])
def test_nanogpts_settings_for_a_gpu_train_in_the_emulator(request, checkout, dtype):
    """By default it has autocast to bfloat16, TF32, a fused AdamW, pinned memory and `compile`."""
    root = checkout("karpathy/nanoGPT")
    data.tokens(root / "data/openwebtext")
    command = (
        "train.py --n_layer=2 --n_head=2 --n_embd=32 --block_size=16 --batch_size=4 "
        "--gradient_accumulation_steps=1 --max_iters=30 --eval_interval=30 --eval_iters=1 "
        "--learning_rate=0.01 --warmup_iters=1 --lr_decay_iters=30"
    )

    def losses(launched):
        own = f"--dtype={dtype}" * (dtype != "default")
        own = own if launched else "--device=cpu --compile=False --dtype=float32"
        seeded = [PROGRAMS / "seeded.py", "0", *f"{command} {own}".split()]
        lines = run(seeded, launched, root, RETAPE_CUDA="emulate").splitlines()
        return [float(x.split()[3][:-1]) for x in lines if x.startswith("iter ")]

    found, expected = losses(launched=True), expected_losses(request, losses)
    assert len(found) == 31 and found[-1] < 0.5 * found[0]
    np.testing.assert_allclose(found[:10], expected[:10], rtol=1e-2)
