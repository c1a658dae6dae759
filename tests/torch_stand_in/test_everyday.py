"""Files, downloads, processes and absent features, under the launcher."""

import argparse
import hashlib
import textwrap

import pytest
import safetensors.torch
import torch

import retape


@pytest.fixture
def launch(python, tmp_path):
    def run(script, **environment):
        (path := tmp_path / "script.py").write_text(
            f"import os, torch, pytest\nos.chdir({str(tmp_path)!r})\n{textwrap.dedent(script)}"
        )
        return python("-m", "retape", "run", str(path), **environment).stdout

    return run


def test_pytorch_reads_what_is_saved(launch, tmp_path):
    launch("""
        import argparse
        x = torch.arange(6.0).view(2, 3)
        weight = torch.nn.Parameter(x.T[1:])
        names = torch.Size([2]), torch.device("cpu"), torch.bfloat16
        tensors = [x, x.detach(), weight, x[0].expand(2, 3), x[:0]]
        tensors += x.bfloat16(), x > 2, x[1, 1] * 1j
        options = argparse.Namespace(a=1)
        torch.save({"tensors": tensors, "names": names, "options": options}, "all.pt")
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2), torch.nn.ReLU())
        torch.save([model.eval(), x, model(x)], "model.pt")
        assert torch.equal(torch.load("model.pt", weights_only=False)[0](x), model(x))
        with pytest.raises(Exception, match="pickle"):
            torch.save(lambda: 0, "all.pt")
    """)
    for fw, options in (torch, {"mmap": True}), (retape, {}):
        with fw.serialization.safe_globals([argparse.Namespace]):
            state = fw.load(tmp_path / "all.pt", weights_only=True, **options)
        x, alias, weight, *others = state["tensors"]
        assert state["names"] == (fw.Size([2]), fw.device("cpu"), fw.bfloat16)
        assert type(weight) is fw.nn.Parameter and weight.tolist() == [[1, 4], [2, 5]]
        assert x.data_ptr() == alias.data_ptr() and x.data_ptr() % 64 == 0
        expected = [[[0, 1, 2]] * 2, [], x.tolist(), [[False] * 3, [True] * 3], 4j]
        assert [y.tolist() for y in others] == expected and state["options"].a == 1
    model, x, y = torch.load(tmp_path / "model.pt", weights_only=False)
    torch.testing.assert_close(model(x), y)


def test_safetensors_both_ways(launch, tmp_path):
    tensors = {
        "w": torch.arange(6.0).view(2, 3),
        "h": torch.ones(3).bfloat16(),
        "n": torch.tensor(7),
    }
    safetensors.torch.save_file(tensors, tmp_path / "theirs")
    launch("""
        import safetensors, safetensors.torch as st
        tensors = st.load_file("theirs")
        with safetensors.safe_open("theirs", "pt") as file:
            assert file.get_slice("w")[1:, :2].tolist() == [[3, 4]]
        st.save_file(st.load(st.save(tensors)), "ours")
        tied = torch.nn.Sequential(layer := torch.nn.Linear(2, 2), layer)
        with pytest.raises(RuntimeError, match="share memory"):
            st.save_file(tied.state_dict(), "tied")
        st.save_model(tied, "tied")
        assert len(st.load_file("tied")) == 2
    """)
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "ours"), tensors)


def test_weights_are_downloaded_once_and_checked(launch, tmp_path):
    torch.save({"w": torch.ones(2)}, source := tmp_path / "source")
    good = source.rename(
        tmp_path / f"net-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}.pth"
    )
    (bad := tmp_path / "net-00000000.pth").write_bytes(good.read_bytes())
    script = f"""
        load = torch.hub.load_state_dict_from_url
        with pytest.raises(RuntimeError, match="where 00000000 was expected"):
            load({bad.as_uri()!r}, check_hash=True)
        load({good.as_uri()!r}, check_hash=True)
        os.remove({good.name!r})
        print(load({good.as_uri()!r}), os.listdir("home/hub/checkpoints"))
    """
    assert (
        launch(script, TORCH_HOME=str(tmp_path / "home"))
        == f"{{'w': tensor([1., 1.])}} {[good.name]}\n"
    )


def test_absent_features_import_and_hints_do_nothing(launch):
    launch("""
        import torch.distributed.fsdp.wrap, torch.fx, torchvision.transforms.v2
        from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
        from torch.utils import _pytree

        class Tracer(torch.fx.Tracer):
            pass

        assert not isinstance(torch.nn.ReLU(), FullyShardedDataParallel)
        assert ShardingStrategy.FULL_SHARD
        for use in torch.onnx.export, Tracer, torch.sparse_coo_tensor, torch.ones(1).to_sparse:
            with pytest.raises(NotImplementedError, match="retape does not have torch"):
                use()
        with torch.profiler.record_function("step"):
            assert torch.fx.wrap(len) is len
        xs = [torch.ones(2), torch.ones(1)]
        torch._foreach_addcmul_(xs, xs, torch._foreach_mul(xs, 2), [1, 2])
        nest = _pytree.tree_map(torch.add, {"a": xs[0], "b": (xs[1],)}, {"b": (2,), "a": 1})
        assert repr(nest) == "{'a': tensor([4., 4.]), 'b': (tensor([7.]),)}"
        assert torch.nn.DataParallel(torch.nn.ReLU())(-xs[0]).tolist() == [0, 0]

        @torch.library.custom_op("tests::rounded", mutates_args=())
        def rounded(x, scale=2):
            return (x * scale).round()

        rounded.register_autograd(lambda ctx, grad: (3 * grad, None))
        torch.ops.tests.rounded(x := torch.ones((), requires_grad=True)).backward()
        assert x.grad == 3
    """)


@pytest.mark.full
def test_spawn_runs_each_process_and_reports_a_failure(launch, tmp_path):
    launch("""
        def work(index, x):
            torch.save(x / (index + 1), f"{index}.pt")
            assert index < 2

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, (torch.ones(1),), 2)
            assert torch.load("1.pt").item() == 0.5
            with pytest.raises(RuntimeError, match="process 2 ended with status 1"):
                torch.multiprocessing.spawn(work, (torch.ones(1),), 3)
    """)


def test_no_module_that_stands_in_hides_a_name_of_retapes(python):
    script = """
        import sys, retape
        from retape_torch import _paths

        for parent, _, name in (path.rpartition(".") for path in _paths.modules()):
            home = sys.modules.get(parent.replace("torch", "retape"))
            assert not hasattr(home, name), (parent, name)
    """
    python("-c", script)


def test_flops_are_counted_as_in_pytorch(launch, python):
    script = """
        import torch
        from torch import nn
        from torch.utils.flop_counter import FlopCounterMode
        convolutions = nn.Sequential(nn.Conv1d(2, 4, 3, groups=2), nn.ConvTranspose1d(4, 3, 2, 2))
        model, x = nn.Sequential(convolutions, nn.Linear(12, 5)), torch.ones(7, 2, 8)
        with FlopCounterMode(display=False) as counter:
            model(x) @ torch.ones(5, 2)
        print(sorted((name, sum(x.values())) for name, x in counter.get_flop_counts().items()))
    """
    assert launch(script) == python("-c", script).stdout


def test_an_installed_torchvision_keeps_its_models(launch, tmp_path):
    files = {
        "__init__": "raise RuntimeError('this would load compiled code')",
        "version": "__version__ = '0.28.0'",
        "models/__init__": "from ..transforms._presets import crop\nresnet18 = 'theirs'",
        "transforms/__init__": "raise RuntimeError('ours serve')",
        "transforms/_presets": "from . import CenterCrop as crop",
    }
    for name, source in files.items():
        (path := tmp_path / "torchvision" / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    launch("""
        import retape_vision, torchvision
        assert torchvision.models.resnet18 == "theirs"
        assert torchvision.models.crop is retape_vision.transforms.CenterCrop
        assert torchvision.datasets is retape_vision.datasets
        assert not hasattr(torchvision, "nothing")
    """)
