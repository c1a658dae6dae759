"""The examples, as a user runs them. Classifying downloads the published weights."""

import functools
import re
import subprocess
import sys
import time
import unicodedata

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

import retape
from benchmarks.workloads import resnet50_model
from examples import burgers, classify, force_field, train_resnet
from retape._trace.tree import Tree
from retape_vision.datasets.folder import default_loader
from tests.vision.pictures import PORTRAIT

read_digits_once = functools.cache(train_resnet.mnist_data)  # parsing them takes seconds


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(train_resnet, "mnist_data", read_digits_once)

    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example.__file__, *map(str, arguments)])
        example.main()
        return capsys.readouterr()

    return run


def last_percentage(text):
    return float(re.search(r"([\d.]+)%\n\Z", text)[1])


@pytest.fixture
def compiles(monkeypatch):
    """Whose graphs are compiled, in order."""
    names, keep = [], Tree.keep
    monkeypatch.setattr(Tree, "keep", lambda tree, *x: names.append(tree.name) or keep(tree, *x))
    return names


def test_a_short_training_run_learns_from_one_graph(run, compiles):
    printed = run(train_resnet, "--digits", 510, "--epochs", 3, "--batch-size", 20)
    assert last_percentage(printed.out) > 50  # guessing gets 10
    assert "60/60" in printed.err
    assert compiles.count("train_on") == 1


@pytest.mark.full
def test_training_reaches_97_percent(run):
    assert last_percentage(run(train_resnet).out) >= 97


@pytest.mark.full
@pytest.mark.parametrize("options", [("--model", "resnet50"), ("--device", "cuda")], ids=" ".join)
def test_training_takes_other_models_and_devices(run, options):
    printed = run(train_resnet, "--digits", 10, "--epochs", 1, "--batch-size", 4, *options)
    assert "2 held-out digits" in printed.out
    assert re.search(r"2/2.*loss=\d", printed.err)


@pytest.mark.parametrize("option", [("--epochs", 0), ("--batch-size", 4001), ("--device", "tpu")])
def test_training_refuses_bad_options(run, capsys, option):
    with pytest.raises(SystemExit):
        run(train_resnet, *option)
    assert option[0] in capsys.readouterr().err.splitlines()[-1]


def colour_photos(folder, count, classes=("red", "grün", "青")):
    """Noisy pictures of several sizes and formats, in which each class has its own colour."""
    chance = np.random.default_rng(count)
    for channel, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        (folder / name / "._0.JPG").write_bytes(b"\0\5\26\7")
        for index in range(count):
            pixels = chance.integers(0, 128, (*chance.integers(30, 60, 2), 3), np.uint8)
            pixels[..., channel] += 100
            Image.fromarray(pixels).save(folder / name / f"{index}.{('JPG', 'png')[index % 2]}")
    return folder


@pytest.fixture
def on_photos(tmp_path):
    """The options of a run whose shapes, and so whose kernels, are those of the digits."""
    return "--data", colour_photos(tmp_path / "photos", 17), "--size", 28, "--batch-size", 20


def contents(checkpoint):
    return {name: x.numpy().tobytes() for name, x in load_file(checkpoint).items()}


def test_training_on_a_folder_learns(run, on_photos):
    printed = run(train_resnet, *on_photos, "--epochs", 12)
    assert printed.out == "accuracy on 10 held-out photos: 100.0%\n"


def test_no_photo_is_both_trained_and_tested_on(tmp_path):
    training, testing, classes = train_resnet.load_photos(colour_photos(tmp_path, 5), 28)
    assert classes == ["grün", "red", "青"]
    assert sorted([*training.indices, *testing.indices]) == list(range(15))
    assert testing[0][0].equal(testing[0][0])
    assert not training[0][0].equal(training[0][0])


def test_a_folder_may_come_split(tmp_path):
    colour_photos(tmp_path / "train", 3)
    colour_photos(tmp_path / "val", 1)
    training, testing, _ = train_resnet.load_photos(tmp_path, 28)
    assert (len(training), len(testing)) == (9, 3)
    (tmp_path / "val/red").rename(tmp_path / "val/rot")
    with pytest.raises(SystemExit, match="the same 2 or more classes"):
        train_resnet.load_photos(tmp_path, 28)


@pytest.mark.parametrize(
    "splits",
    [
        ("TRAIN", "TEST"),
        ("Training Data", "Validation Data", "Testing Data"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred"),
        ("archive/TrainSet", "archive/TestSet", "__MACOSX/archive"),
        ("train_val", "test"),
        ("train2017", "val2017", "annotations"),
    ],
    ids=lambda splits: splits[0],
)
def test_splits_are_known_by_many_names(tmp_path, splits):
    for name, count in zip(splits, (3, 1, 2)):
        colour_photos(tmp_path / name, count)
    training, testing, classes = train_resnet.load_photos(tmp_path, 28)
    assert (len(training), len(testing), classes) == (9, 3, ["grün", "red", "青"])


def test_a_class_may_be_named_like_a_split(tmp_path, capsys):
    colour_photos(tmp_path, 2, ["bullet_train", "bus", "car"])
    colour_photos(tmp_path, 2, ["test_tube", "van"])
    assert len(train_resnet.load_photos(tmp_path, 28)[2]) == 5
    assert "splits" not in capsys.readouterr().err


@pytest.mark.parametrize("splits", [("Lernen", "Prüfen"), ("train", "holdout")])
def test_splits_of_unknown_names_are_pointed_out(tmp_path, capsys, splits):
    first = colour_photos(tmp_path / splits[0], 3)
    second = colour_photos(tmp_path / splits[1], 1)
    train_resnet.load_photos(tmp_path, 28)
    assert "look like splits; if so, name the splits with" in capsys.readouterr().err
    (second / "grün").rename(second / unicodedata.normalize("NFD", "grün"))
    training, testing, _ = train_resnet.load_photos(first, 28, second)
    assert (len(training), len(testing)) == (9, 3)


def test_two_training_splits_are_refused(tmp_path):
    for name in "train", "train_masks", "test":
        colour_photos(tmp_path / name, 2)
    with pytest.raises(SystemExit, match=r"any of \['train', 'train_masks'\]; name the splits"):
        train_resnet.load_photos(tmp_path, 28)


def test_twelve_bit_scans_ask_for_their_white(run, on_photos):
    for path in on_photos[1].glob("*/[0-9]*.png"):
        Image.fromarray(np.asarray(Image.open(path).convert("L"), np.uint16) * 16).save(path)
    with pytest.raises(SystemExit, match=r"fewer than 16 bits.* --white 4095 for 12 bits"):
        run(train_resnet, *on_photos, "--epochs", 1)
    assert "accuracy" in run(train_resnet, *on_photos, "--epochs", 1, "--white", 4095).out


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.full)])
def test_a_resumed_run_ends_with_the_same_bits(run, on_photos, tmp_path, monkeypatch, workers):
    options = *on_photos, "--epochs", 3, "--workers", workers, "--resume"
    whole, parts, save = tmp_path / "whole", tmp_path / "parts", retape.save
    expected = run(train_resnet, *options, whole).out

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(retape, "save", save_and_stop)
        run(train_resnet, *options, parts)
    assert contents(parts) != contents(whole)
    resumed = run(train_resnet, *options, parts)
    assert "resuming after epoch 1" in resumed.err
    assert (contents(parts), resumed.out) == (contents(whole), expected)
    with pytest.raises(SystemExit, match=r"from a run with .*'lr': 0\.1,.*'lr': 0\.5,"):
        run(train_resnet, *options, parts, "--lr", 0.5)


@pytest.mark.full
def test_a_killed_run_resumes_with_the_same_bits(run, on_photos, tmp_path):
    options = *on_photos, "--epochs", 20, "--resume"
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    run(train_resnet, *options, whole)
    command = sys.executable, train_resnet.__file__, *map(str, options), parts
    with subprocess.Popen(command) as victim:
        while victim.poll() is None and not parts.exists():
            time.sleep(0.01)
        victim.kill()
    assert retape.load(parts)["epoch"] < 20
    subprocess.run(command, check=True)
    assert contents(parts) == contents(whole)


@pytest.mark.parametrize("nested", [False, True], ids=["state_dict", "checkpoint"])
def test_fine_tuning_keeps_all_but_the_last_layer(run, on_photos, tmp_path, nested):
    start, end = tmp_path / "start", tmp_path / "end"
    published = train_resnet.small_resnet(1000).state_dict()
    retape.save({"model": published} if nested else published, start)
    run(train_resnet, *on_photos, "--epochs", 1, "--lr", 1e-6, "--weights", start, "--resume", end)
    tuned = retape.load(end)["model"]
    assert tuned["8.weight"].shape == (3, 128)
    for name in "0.weight", "5.conv2.weight":
        assert 0 < (tuned[name] - published[name]).abs().max() < 1e-4


@pytest.mark.full
def test_published_weights_fit_resnet50():
    model, path = train_resnet.MODELS["resnet50"](3), hf_hub_download(*classify.WEIGHTS)
    train_resnet.load_weights(model, path)
    assert model.conv1.weight.tolist() == load_file(path)["conv1.weight"].tolist()


@pytest.mark.parametrize(
    ("option", "write", "cause"),
    [
        ("--weights", lambda path: None, "No such file"),
        ("--weights", lambda path: torch.save({"x": torch.ones(1)}, path), "do not fit"),
        ("--weights", lambda path: retape.save({"x": retape.ones(1)}, path), "do not fit"),
        ("--weights", lambda path: retape.save(retape.ones(1), path), "no state_dict"),
        ("--resume", lambda path: path.write_bytes(b"\x40\0\0\0\0\0\0\0{"), "truncated"),
        ("--resume", lambda path: retape.save({"x": retape.ones(1)}, path), "from a run with"),
    ],
)
def test_a_wrong_file_is_named_and_left_alone(run, on_photos, tmp_path, option, write, cause):
    write(path := tmp_path / "mine.bin")
    before = path.exists() and path.read_bytes()
    with pytest.raises(SystemExit, match=cause) as refusal:
        run(train_resnet, *on_photos, option, path)
    assert str(path) in str(refusal.value)
    assert before == (path.exists() and path.read_bytes())


@pytest.mark.parametrize("workers", [0, 1])
def test_training_names_a_damaged_photo(run, on_photos, workers):
    damaged = on_photos[1] / "青" / "4.JPG"
    damaged.write_bytes(damaged.read_bytes()[:700])
    with pytest.raises(SystemExit, match=re.escape(f"cannot read {damaged}")):
        run(train_resnet, *on_photos, "--epochs", 3, "--workers", workers)


@pytest.mark.parametrize(("part", "cause"), [("red", "no class folders"), ("blue", "No such file")])
def test_training_refuses_the_wrong_folder(run, on_photos, part, cause):
    with pytest.raises(SystemExit, match=cause):
        run(train_resnet, "--data", on_photos[1] / part)


def last_number(text):
    return float(text.split()[-1])


@pytest.mark.cold
def test_a_short_burgers_run_learns_and_plots(run, compiles, tmp_path):
    plot = tmp_path / "u.png"
    printed = run(
        burgers, "--points", 500, "--adam-steps", 300, "--bfgs-steps", 250, "--plot", plot
    )
    assert last_number(printed.out) < 0.25  # the initial values, held still, get 0.59
    assert "550/550" in printed.err
    assert 2 <= len(compiles) <= 12  # Adam's step, the closure, and the pieces of the line search
    with Image.open(plot) as picture:
        assert picture.format == "PNG"


@pytest.mark.full
def test_burgers_is_solved_to_five_digits(run, tmp_path):
    assert last_number(run(burgers, "--plot", tmp_path / "u.png").out) <= 1e-5


@pytest.mark.full
def test_burgers_gives_the_same_on_cuda(run, tmp_path):
    options = "--points", 64, "--adam-steps", 3, "--bfgs-steps", 3, "--plot", tmp_path / "u.png"
    on_cpu, on_cuda = (run(burgers, *options, "--device", x).out for x in ("cpu", "cuda"))
    assert on_cuda == on_cpu


@pytest.mark.full
def test_a_force_field_learns_from_forces(run):
    assert last_percentage(run(force_field, "--steps", 500).out) < 10  # no force at all gets 100


def test_the_exact_solution_solves_burgers():
    u, x, h = burgers.exact, burgers.PLACES, 1e-5
    np.testing.assert_allclose(u(0, x), -np.sin(np.pi * x), atol=1e-12)
    for t in (0.1, 0.5, 1):
        left, here, right = u(t, x - h), u(t, x), u(t, x + h)
        u_t, u_x = (u(t + h, x) - u(t - h, x)) / (2 * h), (right - left) / (2 * h)
        u_xx = (left - 2 * here + right) / h**2
        np.testing.assert_allclose(u_t + here * u_x, 0.01 / np.pi * u_xx, atol=1e-3)
        np.testing.assert_allclose(here[[0, -1]], 0, atol=1e-12)


@pytest.mark.parametrize(
    "option",
    [
        ("--points", 0),
        ("--bfgs-steps", -1),
        ("--plot", "u.txt"),
        ("--plot", "missing/u.png"),
        ("--device", "tpu"),
    ],
)
def test_burgers_refuses_bad_options(run, capsys, option):
    with pytest.raises(SystemExit):
        run(burgers, *option)
    assert option[0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.full
def test_classifying_names_what_is_in_the_photo(run):
    assert "military uniform" in run(classify, PORTRAIT).out.splitlines()[0]


@pytest.mark.full
def test_published_weights_give_torchs_logits():
    batch, reference = classify.preprocess(default_loader(PORTRAIT)), resnet50_model(torch)
    reference.load_state_dict(load_file(hf_hub_download(*classify.WEIGHTS)))
    with retape.no_grad(), torch.no_grad():
        found = classify.load_model()(batch).numpy()
        expected = reference.eval()(torch.tensor(batch.numpy())).numpy()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("length", [None, 0, 100, 5000], ids=["missing", "empty", "header", "half"])
def test_an_unreadable_photo_gets_a_one_line_error(run, tmp_path, length):
    path = tmp_path / "photo.jpg"
    if length is not None:
        path.write_bytes(PORTRAIT.read_bytes()[:length])
    with pytest.raises(SystemExit, match=r"\Acannot read .*photo\.jpg as a photo: .+\Z"):
        run(classify, path)
