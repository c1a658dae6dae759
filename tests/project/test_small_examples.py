"""The WGAN-GP, MAML and GPT examples, in reduced form."""

import functools
import re
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

import retape
from examples import gpt, maml, wgan_gp

VERSE = "Le café est très chaud,\net le thé est froid.\n"
TINY_GPT = "--context", 8, "--width", 16, "--layers", 1, "--batch-size", 8
parsed_once = functools.cache(wgan_gp.mnist_data)


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives what an example prints, and checks that it made one graph, or none if eager."""
    steps, compile = [], retape.compile
    monkeypatch.setattr(
        retape, "compile", lambda *args, **kw: steps.append(compile(*args, **kw)) or steps[-1]
    )

    def run(example, *arguments):
        monkeypatch.setattr(sys, "argv", [example.__file__, *map(str, arguments)])
        steps.clear()
        example.main()
        graphs = [len(retape.compiler.graphs(step)) for step in steps]
        assert graphs == ([] if "--eager" in arguments else [1])
        return capsys.readouterr().out

    return run


@pytest.fixture
def verse(tmp_path):
    (path := tmp_path / "verse.txt").write_text(VERSE * 20, "utf-8")
    return path


@pytest.fixture
def sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(wgan_gp, "mnist_data", parsed_once)
    return tmp_path / "sheet.png"


def scores(printed):
    return [float(x) for x in re.findall(r"\d+\.\d+", printed.splitlines()[-1])]


def pixels(path):
    with Image.open(path) as picture:
        return np.asarray(picture.convert("L"), float)


def test_the_gan_learns_and_saves_a_sheet(run, sheet):
    options = "--width", 4, "--batch-size", 16, "--lr", 3e-3, "--sheet", sheet
    before, after = scores(run(wgan_gp, *options, "--steps", 150))
    assert after < 0.6 * before
    cells = pixels(sheet)[2:, 2:].reshape(10, 30, 10, 30)
    assert cells[:, 8:20, :, 8:20].mean() > 4 * cells[:, :3].mean()  # ink in the middle
    # Two players amplify rounding, so the modes are compared after a few steps.
    compiled, drawn = scores(run(wgan_gp, *options, "--steps", 10)), pixels(sheet)
    eager = scores(run(wgan_gp, *options, "--steps", 10, "--eager"))
    assert eager[1] < 0.95 * eager[0]
    assert eager == pytest.approx(compiled, rel=1e-3)
    assert abs(pixels(sheet) - drawn).max() <= 1


def test_maml_learns_to_adapt(run):
    def errors(steps, *mode):
        return scores(run(maml, "--tasks", 2, "--steps", steps, *mode))

    before, after = errors(3000)
    assert after < 0.5 * before
    eager = errors(100, "--eager")
    assert eager[1] < 0.8 * errors(1, "--eager")[1]
    assert eager == pytest.approx(errors(100), rel=1e-3)


def test_mamls_gradient_goes_through_the_inner_step():
    model = retape.nn.Linear(1, 1).double()
    x, y = (z[0].double() for z in maml.sample_tasks(1, 20, "cpu"))
    weights = tuple(model.parameters())
    assert retape.autograd.gradcheck(lambda *_: maml.adapted_error(model, x, y, 10), weights)


def test_the_gpt_learns_a_verse(run, verse):
    options = verse, *TINY_GPT, "--steps", 250, "--lr", 0.02, "--length", 100
    compiled, eager = (run(gpt, *options, *mode) for mode in ((), ("--eager",)))
    for printed in (compiled, eager):
        bits, guessing = scores(printed)
        assert bits < 0.2 * guessing
        assert "le thé est" in printed
    assert scores(eager) == pytest.approx(scores(compiled), abs=0.01)


@pytest.mark.parametrize(
    ("text", "saved_as", "named"),
    [
        (VERSE, "utf-8-sig", "utf-8"),
        (VERSE.replace("\n", "\r\n"), "utf-8", "utf-8"),
        (VERSE.replace("\n", "\r"), "utf-8", "utf-8"),
        (unicodedata.normalize("NFD", VERSE) + "\n\n", "utf-8", "utf-8"),
        (VERSE.replace("\n", "\r\n"), "utf-16", "utf-16"),
        (VERSE, "utf-16", "utf-16-le"),
        (VERSE, "cp1252", "cp1252"),
    ],
)
def test_a_text_reads_the_same_however_it_is_saved(verse, text, saved_as, named):
    verse.write_bytes(text.encode(saved_as))
    assert gpt.read_text(verse, named) == VERSE.strip()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (VERSE.encode("utf-16"), (), "--encoding utf-16"),
        ("plain".encode("utf-16-le"), (), "--encoding utf-16"),
        (VERSE.encode("cp1252"), (), "--encoding cp1252"),
        (VERSE.encode(), ("--encoding", "klingon"), "unknown encoding: klingon"),
        (b"", (), "has 0 characters"),
        (b"x" * 89, TINY_GPT, "has 89 characters, and --context 8 needs 90"),
        (None, (), "No such file"),
    ],
)
def test_an_unusable_text_gets_a_one_line_error(run, tmp_path, content, options, message):
    path = tmp_path / "text.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=rf"\A.*text\.txt.*{message}.*\Z"):
        run(gpt, path, *options)


def test_the_shortest_text_is_enough(run, verse):
    verse.write_text((VERSE * 3)[:90].replace("\n", "."), "utf-8")
    assert "held-out loss" in run(gpt, verse, *TINY_GPT, "--steps", 1, "--length", 1, "--eager")


@pytest.mark.parametrize(
    ("example", "arguments"),
    [
        (wgan_gp, ("--batch-size", 0)),
        (wgan_gp, ("--sheet", "missing/sheet.png")),
        (wgan_gp, ("--sheet", "sheet.txt")),
        (wgan_gp, ("--device", "tpu")),
        (maml, ("--lr", "nan")),
        (maml, ("--device", "tpu")),
        (gpt, ("--width", 10, "text.txt")),
        (gpt, ("--context", 0, "text.txt")),
        (gpt, ("--device", "tpu", "text.txt")),
    ],
)
def test_bad_options_are_refused(run, capsys, example, arguments):
    with pytest.raises(SystemExit):
        run(example, *arguments)
    assert arguments[0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.full
@pytest.mark.parametrize("example", [wgan_gp, maml, gpt], ids=lambda x: x.__name__)
def test_cuda_gives_the_same(run, verse, sheet, example):
    options = {
        wgan_gp: ("--width", 2, "--batch-size", 2, "--sheet", sheet),
        maml: ("--tasks", 2),
        gpt: (verse, *TINY_GPT, "--length", 3),
    }[example]
    on_cpu = run(example, *options, "--steps", 3)
    retape.set_default_device("cuda")  # so that weights and data again come from one generator
    try:
        on_cuda = run(example, *options, "--steps", 3, "--device", "cuda")
    finally:
        retape.set_default_device(None)
    assert scores(on_cuda) == pytest.approx(scores(on_cpu), abs=0.002)
