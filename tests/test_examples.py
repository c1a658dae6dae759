"""The examples, as a user runs them. Classifying downloads the published weights."""

import re
import sys
from importlib.metadata import distribution

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import ExifTags, Image
from safetensors.torch import load_file

import retape
from benchmarks.workloads import resnet50_model
from examples import burgers, classify, train_resnet

# Grace Hopper in uniform; matplotlib, which mlxtend requires, ships it.
PORTRAIT = distribution("matplotlib").locate_file(
    "matplotlib/mpl-data/sample_data/grace_hopper.jpg"
)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example.__file__, *map(str, arguments)])
        example.main()
        return capsys.readouterr()

    return run


def last_percentage(text):
    return float(re.search(r"([\d.]+)%\n\Z", text)[1])


@pytest.fixture
def traces(monkeypatch):
    """The names of the compiled functions, once for each time that one is traced."""
    names, compile = [], retape.compile

    def counting(function):
        return compile(lambda *arguments: note(function.__name__) or function(*arguments))

    note = names.append
    monkeypatch.setattr(retape, "compile", counting)
    return names


def test_a_short_training_run_learns_from_one_graph(run, traces):
    printed = run(train_resnet, "--digits", 510, "--epochs", 3, "--batch-size", 20)
    assert last_percentage(printed.out) > 50  # guessing gets 10
    assert "60/60" in printed.err
    assert traces == ["train_on"]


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


def test_a_short_burgers_run_learns_and_plots(run, traces, tmp_path):
    plot = tmp_path / "u.png"
    printed = run(
        burgers, "--points", 500, "--adam-steps", 300, "--lbfgs-steps", 250, "--plot", plot
    )
    assert last_percentage(printed.out) < 25  # the initial values, held still, get 59
    assert "550/550" in printed.err
    assert traces == ["adam_step", "closure", "closure"]  # inside Adam's graph, then by itself
    with Image.open(plot) as picture:
        assert picture.format == "PNG"


@pytest.mark.full
def test_burgers_is_solved_to_1_percent(run, tmp_path):
    assert last_percentage(run(burgers, "--plot", tmp_path / "u.png").out) <= 1


@pytest.mark.full
def test_burgers_gives_the_same_on_cuda(run, tmp_path):
    options = "--points", 64, "--adam-steps", 3, "--lbfgs-steps", 3, "--plot", tmp_path / "u.png"
    on_cpu, on_cuda = (run(burgers, *options, "--device", x).out for x in ("cpu", "cuda"))
    assert last_percentage(on_cuda) == pytest.approx(last_percentage(on_cpu), abs=0.02)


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
        ("--lbfgs-steps", -1),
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
    batch, reference = classify.preprocess(classify.open_photo(PORTRAIT)), resnet50_model(torch)
    reference.load_state_dict(load_file(hf_hub_download(*classify.WEIGHTS)))
    with retape.no_grad(), torch.no_grad():
        found = classify.load_model()(batch).numpy()
        expected = reference.eval()(torch.tensor(batch.numpy())).numpy()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


def turned(photo):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return photo.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


def cut_out(photo):
    """Black ink, as opaque as the photo is dark."""
    ink = Image.new("RGBA", photo.size, "black")
    ink.putalpha(photo.point(lambda value: 255 - value))
    return ink, {}


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("grey.png", lambda photo: (photo, {})),
        ("turned.jpg", turned),
        ("turned.tiff", turned),
        ("alpha.png", cut_out),
        ("palette.gif", lambda photo: (photo, {})),
        ("print.jpg", lambda photo: (photo.convert("CMYK"), {})),
        ("deep.png", lambda photo: (Image.fromarray(np.asarray(photo, np.uint16) * 257), {})),
        ("float.tiff", lambda photo: (Image.fromarray(np.asarray(photo, np.float32) / 255), {})),
    ],
)
def test_a_photo_looks_the_same_however_it_is_stored(tmp_path, name, stored):
    with Image.open(PORTRAIT) as portrait:
        grey = portrait.convert("L")
    photo, options = stored(grey)
    photo.save(tmp_path / name, **options)
    found = classify.preprocess(classify.open_photo(tmp_path / name)).numpy()
    assert found.shape == (1, 3, 224, 224)
    assert np.abs(found - classify.preprocess(grey.convert("RGB")).numpy()).mean() < 0.02


@pytest.mark.parametrize("length", [None, 0, 100, 5000], ids=["missing", "empty", "header", "half"])
def test_an_unreadable_photo_gets_a_one_line_error(run, tmp_path, length):
    path = tmp_path / "photo.jpg"
    if length is not None:
        path.write_bytes(PORTRAIT.read_bytes()[:length])
    with pytest.raises(SystemExit, match=r"\Acannot read .*photo\.jpg as a photo: .+\Z"):
        run(classify, path)
