"""Under the launcher, libraries find PyTorch's version, names and module paths."""

import pickle

import retape

SCRIPT = """
import importlib.metadata, pickle, sys
version = importlib.metadata.version("torch")

import retape, torch
from torch.nn.common_types import _size_2_t
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.utils import _pair
from torch.optim.adam import Adam
from torch.optim.optimizer import Optimizer

assert version == str(torch.__version__) == f"2.13.0+retape.{retape.__version__}"
assert "2.9" < torch.__version__ < (2, 14) and torch.__version__ >= "2.13.0"
assert torch.nn.modules.module.Module is retape.nn.Module and issubclass(Adam, Optimizer)
assert isinstance(torch.nn.BatchNorm2d(1), _BatchNorm) and _pair(3) == _pair([3, 3]) == (3, 3)
x = torch.ones(1, dtype=torch.float64)
weight = torch.nn.Parameter(x)
print(type(x), type(weight), x, x.shape, x.device, torch.channels_last, torch.typename(x))
with open(sys.argv[1], "wb") as file:
    pickle.dump([x, weight, x.shape, x.dtype, torch.__version__], file)
"""


def test_a_script_sees_pytorch_and_its_pickles_open_without_the_launcher(python, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    printed = python("-m", "retape", "run", str(script), str(tmp_path / "saved")).stdout
    assert printed == (
        "<class 'torch.Tensor'> <class 'torch.nn.parameter.Parameter'> "
        "tensor([1.], dtype=torch.float64) torch.Size([1]) cpu torch.channels_last "
        "torch.DoubleTensor\n"
    )
    found = pickle.loads((tmp_path / "saved").read_bytes())
    assert [*map(type, found)] == [
        retape.Tensor,
        retape.nn.Parameter,
        retape.Size,
        retape.dtype,
        str,
    ]
