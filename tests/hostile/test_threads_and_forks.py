"""Whole training runs side by side, and in children of a process that is busy."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import retape
from hostile.training import Training

PATIENCE = 300  # seconds, so that a deadlock fails


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_threads_that_train_at_once_get_the_bits_that_each_gets_alone(device, eager_switching):
    def train(seed):
        training = Training(compiled=seed % 2, seed=seed, device=device)
        for step in range(20):
            training.step(training.batch(4 + step % 2))
            with retape.no_grad():
                assert not (training.weights[0] * 2).requires_grad
        return training.values()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(train, range(4)))
    assert together == list(map(train, range(4)))


def test_threads_that_meet_a_shape_at_once_agree_on_its_spec(eager_switching):
    def specs(_):
        together.wait(PATIENCE)
        return [like.like((7, n)) for n in range(30_000)]

    together, like = threading.Barrier(4), retape.ones(1)._spec
    with ThreadPoolExecutor(4) as pool:
        assert len({id(x) for found in list(pool.map(specs, range(4))) for x in found}) == 30_000


def test_threads_add_to_one_gradient(eager_switching):
    def differentiate(_):
        for weight in weights:
            together.wait(PATIENCE)
            weight.sum().backward()

    together = threading.Barrier(4)
    weights = [retape.ones(300_000, requires_grad=True) for _ in range(50)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(differentiate, range(4)))
    assert {weight.grad.numpy().min() for weight in weights} == {4}


def test_a_trace_does_not_see_what_other_threads_compute():
    def slope():
        x = retape.full((2,), 3.0, requires_grad=True)
        (x * x).sum().backward()
        return x.grad.tolist(), retape.compile(lambda x: x + x)(x).tolist()

    def pausing(x):
        with retape.no_grad():
            paused.set()
            assert resumed.wait(PATIENCE)
            return x + x

    paused, resumed, compiled = threading.Event(), threading.Event(), retape.compile(pausing)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(compiled, retape.ones(2))
        try:
            assert paused.wait(PATIENCE)
            assert slope() == ([6, 6], [6, 6])
        finally:
            resumed.set()
    assert result.result().tolist() == [2, 2]


FORKING = f"""
        import os, signal, threading, time, retape
        signal.alarm({PATIENCE})
        def in_a_child(function):
            if not (child := os.fork()):
                signal.alarm({PATIENCE})
                try:
                    print(function(), flush=True)
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
"""


def test_a_child_trains_on_from_where_its_parent_was(python):
    script = """
        import sys; sys.path.append("tests")
        from hostile.training import Training
        def train():
            return [training.step(training.batch()).item() for _ in range(3)]
        for compiled in (False, True):
            training = Training(compiled=compiled)
            train()
            in_a_child(train)
            print(train(), flush=True)
    """
    lines = python("-c", FORKING + script, OMP_NUM_THREADS="2").stdout.splitlines()
    assert len(lines) == 4 and lines[::2] == lines[1::2]


def test_a_child_traces_though_another_thread_was_tracing(python):
    script = """
        paused, resumed = threading.Lock(), threading.Lock()
        paused.acquire(), resumed.acquire()
        @retape.compile
        def double(x, pauses):
            if pauses:
                paused.release(), resumed.acquire()
            return x + x
        threading.Thread(target=double, args=(retape.ones(2), True)).start()
        paused.acquire()
        in_a_child(lambda: double(retape.ones(2), False).tolist())
        resumed.release()
    """
    assert python("-c", FORKING + script).stdout == "[2.0, 2.0]\n"


def test_a_fork_waits_for_a_thread_that_is_about_to_compile_a_random_op(python):
    script = """
        from retape_random import ops
        drawing, draw = threading.Event(), ops.draw
        def slow_draw(*inputs, **attributes):
            drawing.set()
            time.sleep(0.2)
            return draw(*inputs, **attributes)
        ops.draw = slow_draw
        threading.Thread(target=retape.rand, args=(2,)).start()
        drawing.wait()
        in_a_child(lambda: (retape.rand(2) < 1).tolist())
    """
    assert python("-c", FORKING + script).stdout == "[True, True]\n"


FIRST_USES = {
    "retape_reductions.cpu": "retape.ones(3).cumsum(0).tolist()",
    "retape_matmul.cpu": "(retape.ones(40, 40) @ retape.ones(40, 40))[0, 0].item()",
    "retape_vision.transforms": "retape_vision.transforms.ToTensor()",
    "retape._runtime.cuda.hardware": "retape.cuda.is_available()",
}


@pytest.mark.parametrize("module", FIRST_USES)
def test_a_fork_waits_for_a_lazy_import(python, module):
    script = f"""
        import sys, retape_vision
        def linger(frame, event, argument):
            if frame.f_globals.get("__name__") == {module!r} and not importing.is_set():
                importing.set()
                time.sleep(0.2)
        importing, use = threading.Event(), lambda: {FIRST_USES[module]}
        threading.Thread(target=lambda: (sys.setprofile(linger), use())).start()
        importing.wait()
        in_a_child(use)
        print(use())
    """
    finished = python("-c", FORKING + script, RETAPE_CUDA="")
    child, parent = finished.stdout.splitlines()
    assert child == parent and "Error" not in finished.stderr


def test_no_import_of_a_training_run_is_open_to_a_fork(python, tmp_path):
    script = """
        import multiprocessing.popen_fork, os, sys, retape, retape_vision
        from retape import nn
        from retape._runtime import locks
        class Spy:
            def find_spec(self, name, *_):
                if not locks._building._is_owned():
                    print(name, flush=True)
        sys.meta_path.insert(0, Spy())
        from retape_vision import datasets, transforms, utils
        os.chdir(sys.argv[1]), os.mkdir("cats")
        for name in "cats/1.jpg", "cats/2.tif":
            utils.save_image(retape.ones(3, 8, 8), name)
        photos = datasets.ImageFolder(".", transforms.ToTensor())
        convolution = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
        model = nn.Sequential(convolution, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(64, 2))
        step = retape.compile(lambda images: model(images).sum().backward())
        for images, _ in retape.utils.data.DataLoader(photos, num_workers=1):
            step(images)
        retape.save(model.state_dict(), "model"), retape.load("model")
        print("done")
    """
    (folder := tmp_path / "run").mkdir()
    assert python("-c", script, str(folder)).stdout == "done\n"


@pytest.mark.full
def test_a_child_is_refused_cuda_but_keeps_the_cpu(python):
    script = """
        x, double = retape.ones(2, device="cuda"), retape.compile(lambda x: x + x)
        double(x)
        for use in x.tolist, lambda: x + x, lambda: double(x), lambda: retape.ones(2).cuda():
            in_a_child(use)
        in_a_child(lambda: double(retape.ones(2)).tolist())
        print(double(x).tolist())
    """
    *refusals, child, parent = python("-c", FORKING + script).stdout.splitlines()
    assert ["'spawn'" in line for line in refusals] == [True] * 4
    assert child == parent == "[2.0, 2.0]"
