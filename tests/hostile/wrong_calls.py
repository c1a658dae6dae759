"""Every public function, a valid call of each, and that call with one argument spoilt.

Calls belong to no framework: `run` makes their tensors in retape or in PyTorch.
"""

import dataclasses
import functools
import inspect
import itertools
import math
import types

import numpy as np

import retape
from retape._runtime.spec import MAX_RANK
from retape_testing._calls import SampleCall, _filled
from retape_testing._cases import plugin_names, samples_of

NAMESPACES = ("", "Tensor", "nn.functional", "linalg", "fft", "nn.init", "nn", "optim")
_NOT_FOR_CALLING = {
    *("OutOfMemoryError", "dtype", "memory_format"),  # types, for `except` and `isinstance`
    *("nn.Module", "nn.Graph", "nn.RNNBase", "optim.Optimizer"),  # base classes
    "Size",  # a tuple, which holds anything
}
_PROTOCOLS = {  # Python and NumPy choose their arguments
    "new",
    *("array", "array_wrap", "deepcopy", "dlpack", "format", "hash", "init", "reduce_ex"),
}


def find(framework, path):
    return functools.reduce(lambda x, name: getattr(x, name, None), path.split("."), framework)


def public(namespace):
    """The paths of a namespace's functions, operators and classes."""

    def offered(name, value):
        if name.startswith("_"):
            return home is retape.Tensor and name[-1] == "_" and name[2:-2] not in _PROTOCOLS
        return home is not retape.nn.init or value.__module__ == home.__name__

    home = find(retape, namespace) if namespace else retape
    names = [name for name, value in vars(home).items() if callable(value) and offered(name, value)]
    return sorted({f"{namespace}.{name}".lstrip(".") for name in names} - _NOT_FOR_CALLING)


@dataclasses.dataclass(frozen=True)
class Made:
    """An argument that each framework makes for itself."""

    label: str
    make: object

    def __repr__(self):
        return self.label


@dataclasses.dataclass(frozen=True, eq=False)
class Data:
    """A tensor, which `finish` may go on to move or view."""

    array: np.ndarray
    remark: str = ""
    finish: object = lambda tensor: tensor

    def __repr__(self):
        return f"<{self.array.dtype}{list(self.array.shape)}{self.remark}>"


def _named(path):
    return Made(path, lambda framework: find(framework, path))


def _made(value, framework):
    if isinstance(value, list | tuple):
        return type(value)(_made(item, framework) for item in value)
    if isinstance(value, Data):
        return value.finish(framework.tensor(value.array))
    if isinstance(value, np.ndarray):
        return value.copy()  # a tensor may share it
    return value.make(framework) if isinstance(value, Made) else value


@functools.cache
def _data(shape, dtype="float32"):
    """Distinct probabilities, or zeros and ones, which most functions take."""
    order = np.random.default_rng(0).permutation(math.prod(shape)).reshape(shape)
    fractions = (order + 1) / (order.size + 1) * (1 + 0.5j if "complex" in dtype else 1)
    return Data(np.array(fractions if np.dtype(dtype).kind in "fc" else order % 2, dtype))


@dataclasses.dataclass(frozen=True)
class Call:
    """`arguments` go by position or by name. A layer is then called on `inputs`."""

    path: str
    arguments: dict
    inputs: dict = dataclasses.field(default_factory=dict)

    def run(self, framework):
        result = _apply(find(framework, self.path), self.arguments, framework)
        if isinstance(result, framework.optim.Optimizer):
            return _after_a_step(result)
        if isinstance(result, framework.nn.Module) and self.inputs:
            for parameter in result.parameters():
                parameter.detach().copy_(_made(_data(tuple(parameter.shape)), framework))
            return _apply(result, self.inputs, framework)
        return result

    def __str__(self):
        def listed(given):
            return ", ".join(f"{k}=" * isinstance(k, str) + repr(v) for k, v in given.items())

        inputs = f"({listed(self.inputs)})" if self.inputs else ""
        return f"{self.path}({listed(self.arguments)}){inputs}"


def _apply(function, arguments, framework):
    made = {key: _made(value, framework) for key, value in arguments.items()}
    args = [made.pop(key) for key in arguments if isinstance(key, int)]
    result = function(*args, **made)
    if isinstance(result, types.GeneratorType):
        return list(result)
    return args[0] if function is framework.Tensor.__setitem__ else result


def _after_a_step(optimizer):
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]

    def closure():
        for weight in weights:
            weight.grad = weight.detach().clone()
        return sum((weight.detach() * weight.detach()).sum() / 2 for weight in weights)

    optimizer.step(closure)
    return weights


# Valid calls

_MATRIX, _VECTOR, _INDICES = _data((3, 3)), _data((3,)), _data((3,), "int64")
_LEAF = Data(_MATRIX.array, " leaf", lambda x: x.requires_grad_())
_DEFINITE, _PIVOTS = Data(np.eye(3, dtype="float32") + 1), Data(np.array([2, 2, 3], "int32"))
_FUNCTION = Made("abs", lambda framework: abs)


def _saved(framework):
    framework.save(_made(_VECTOR, framework), "saved")
    return "saved"


_RANKS = 2, 1, 3, 4, 5, 0
_GUESSES = [
    ("Params", [[_LEAF]]),
    ("Sequence[Tensor]", [[_MATRIX, _MATRIX], [_INDICES]]),
    ("Tensor", [_data((3,) * n, kind) for kind in ("float32", "int64", "bool") for n in _RANKS]),
    ("Sequence", [(3, 3), (3,), 1]),
    ("dtype", [_named("float32"), _named("int64")]),
    ("Device", ["cpu"]),
    ("float", [0.5]),
    ("bool", [True]),
    ("", [3, 1, 0, _MATRIX]),
]
"""What to try for a required parameter, by the first of these words that its annotation has."""

_UNGUESSABLE = {
    "autocast": ["cpu", None, False],
    "get_autocast_dtype": ["cpu"],
    "compile": [_FUNCTION],
    "device": ["cpu"],
    "from_dlpack": [_MATRIX],
    "from_numpy": [np.ones(3)],
    "load": [Made("a saved file", _saved)],
    "save": [_MATRIX, "saved"],
    "set_float32_matmul_precision": ["highest"],
    "set_num_threads": [1],
    "set_rng_state": [Made("a state", lambda framework: framework.get_rng_state())],
    "normal": [_MATRIX, _MATRIX],
    "arange": [0, 3],
    "randint": [0, 3, (3,)],
    "randint_like": [_MATRIX, 0, 3],
    "tensor": [[[1.0, 2.0], [3.0, 4.0]]],
    "Tensor.backward": [_LEAF, _MATRIX],
    "Tensor.register_hook": [_LEAF, _FUNCTION],
    "Tensor.retain_grad": [_LEAF],
    "Tensor.where": [_MATRIX, _data((3, 3), "bool"), _MATRIX],
    **dict.fromkeys(["cholesky", "Tensor.cholesky", "linalg.cholesky"], (_DEFINITE,)),
    "linalg.lu_solve": [_DEFINITE, _PIVOTS, _MATRIX],
    "lu_unpack": [_MATRIX, _PIVOTS],
    "set_default_tensor_type": [_named("FloatTensor")],
    "nn.init.calculate_gain": ["leaky_relu"],
    "nn.Sequential": [Made("ReLU()", lambda framework: framework.nn.ReLU())],
    "nn.Upsample": [None, 2.0],
    "nn.Transformer": [3, 1, 1, 1, 4],
    **{f"nn.Transformer{side}Layer": [3, 1, 4] for side in ("Encoder", "Decoder")},
    "nn.TransformerEncoder": [
        Made("a layer", lambda fw: fw.nn.TransformerEncoderLayer(3, 1, 4)),
        1,
    ],
    "nn.TransformerDecoder": [
        Made("a layer", lambda fw: fw.nn.TransformerDecoderLayer(3, 1, 4)),
        1,
    ],
    "nn.Threshold": [0.5, 0.0],
    "nn.Fold": [(1, 3), 1],
    "nn.functional.fold": [_data((1, 3, 8)), (2, 4), 1],
    "view_as_complex": [_data((3, 2))],
    "Tensor.as_subclass": [_MATRIX, _named("Tensor")],
    "Tensor.index_fill_": [_MATRIX, 0, _INDICES, 2.0],
    "Tensor.masked_scatter_": [_MATRIX, _data((3, 3), "bool"), _MATRIX],
    **dict.fromkeys(["imag", "view_as_real"], (_data((3, 3), "complex64"),)),
    **dict.fromkeys(["threshold_", "nn.functional.threshold_"], (_MATRIX, 0.5, 0.0)),
    **dict.fromkeys(["addmv_", "Tensor.addmv_"], (_VECTOR, _MATRIX, _VECTOR)),
    **dict.fromkeys(["stft", "Tensor.stft"], (_data((16,), "complex64"), 4)),
    **dict.fromkeys(["istft", "Tensor.istft"], (_data((3, 6), "complex64"), 4)),
    **{f"{home}{nan}quantile": [_MATRIX, 0.3] for home in ("", "Tensor.") for nan in ("", "nan")},
}
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


def _parameters(function):
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a subclass of a built-in type
        return []


@functools.cache
def _own_parameters(path):
    return _parameters(find(retape, path))


@functools.cache
def _forward_parameters(path):
    layer = find(retape, path)
    computes = getattr(layer, "forward", retape.nn.Module.forward) is not retape.nn.Module.forward
    return _parameters(layer.forward)[1:] if computes else []


def _guesses(parameters):
    def options(p):
        text = "Tensor" if p.name == "self" else str(p.annotation)
        return next(values for word, values in _GUESSES if word in text)

    required = [p for p in parameters if p.default is p.empty and p.kind in _POSITIONAL]
    starred = [p for p in parameters if p.kind is p.VAR_POSITIONAL]
    for wanted in ([*required, *starred], required):
        choices = [list(enumerate(options(p))) for p in wanted]
        if choices and all(len(c) == len(choices[0]) for c in choices):  # alike, they often fit
            yield from ({i: value for i, (_, value) in enumerate(row)} for row in zip(*choices))
        for row in sorted(itertools.product(*choices), key=lambda row: sum(n for n, _ in row)):
            yield {i: value for i, (_, value) in enumerate(row)}


def _stem(path):
    """What a function shares with its aliases and its in-place form."""
    return inspect.unwrap(find(retape, path.replace("F.", "nn.functional."))).__name__.rstrip("_")


@functools.cache
def _sampled():
    """The arguments of the conformance kit's valid samples, by the stem of the function's name."""
    found = {}
    for sample in (sample for plugin in plugin_names() for sample in samples_of(plugin)):
        if isinstance(sample.function, str) and not sample._error:
            arrays = map(Data, SampleCall.of(sample, "float32").arrays)
            args, values = _filled([sample.args, list(sample.kwargs.values())], arrays)
            arguments = dict(enumerate(args)) | dict(zip(sample.kwargs, values))
            found.setdefault(_stem(sample.function), []).append(arguments)
    return found


def _works(call):
    try:
        return call.run(retape) is not NotImplemented
    except Exception:
        return False


def valid_calls(path):
    """The function's samples and the call listed for it, or else the first guess that works."""
    known = [dict(enumerate(_UNGUESSABLE[path]))] if path in _UNGUESSABLE else []
    known += _sampled().get(_stem(path), []) if not path.startswith("nn.init") else []
    if path.startswith("Tensor."):
        known = [arguments for arguments in known if isinstance(arguments[0], Data)]

    def working(candidates):
        for arguments in candidates:
            calls = (Call(path, arguments, x) for x in _guesses(_forward_parameters(path)))
            yield from itertools.islice(filter(_works, calls), 1)

    guessed = working(_guesses(_own_parameters(path)))
    calls = list(working(known)) or list(itertools.islice(guessed, 1))
    narrowed = (_on_integers(call, dtype) for call in calls[:1] for dtype in ("int32", "uint8"))
    return calls + [call for call in narrowed if str(call) != str(calls[0]) and _works(call)]


def _on_integers(call, dtype):
    """The call in a dtype that extreme numbers overflow."""

    def narrowed(x):
        return _data(x.array.shape, dtype) if isinstance(x, Data) and x.array.dtype == "f" else x

    arguments = {key: narrowed(value) for key, value in call.arguments.items()}
    takes_dtype = any(p.name == "dtype" for p in _own_parameters(call.path))
    return Call(
        call.path, arguments | ({"dtype": _named(dtype)} if takes_dtype else {}), call.inputs
    )


# Spoilt calls

_HUGE = [2**31, 2**63 - 1, 2**63, 2**64, -(2**63), -(2**63) - 1, 10**400]
_NUMBERS = [0, 1, -1, 7, -7, *_HUGE, 0.5, -1.5, 1e300, math.nan, math.inf, -math.inf]
_STRANGERS = [
    *(None, True, 1j, "", "text", b"1", ..., slice(None), {}, {"key": 1}),
    *((), [], [None], ["text"], [0.5], [[1, 2], [3]], (1,) * (MAX_RANK + 1)),
    *(np.float32(0.5), np.int64(1), np.array(["text"])),
    *(_VECTOR, _INDICES, _data(()), _data((), "int64"), _data((0,))),
    *map(_named, ("bool", "int64", "float16", "channels_last")),
    Made("object()", lambda framework: object()),
]
_DTYPES = "bool", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"


def _variants(x):
    """Tensors that differ from `x` in one respect."""
    array, shape, dtype = x.array, x.array.shape, x.array.dtype.name
    yield from (_data(shape, other) for other in _DTYPES if other != dtype)
    shapes = [shape[1:], (1, *shape), (*shape, 2), (*[1] * (MAX_RANK - len(shape)), *shape)]
    for dim, size in enumerate(shape):
        shapes += [(*shape[:dim], n, *shape[dim + 1 :]) for n in (0, 1, size + 1)]
    yield from (_data(other, dtype) for other in dict.fromkeys([(), *shapes]) if other != shape)
    extremes = {"float32": (math.nan, math.inf, -100, 0), "int64": (-1, 0, 2**62, -(2**63))}
    yield from (Data(np.full_like(array, n), f" of {n}") for n in extremes.get(dtype, ()))
    yield Data(array, " on cuda", lambda tensor: tensor.cuda())
    if dtype == "float32":
        yield Data(array, " leaf", _LEAF.finish)
    if array.size:
        yield Data(array, " expanded", lambda tensor: tensor.flatten()[0].expand(shape))


def _replacements(value):
    """What may take the place of a value. Near misses get past more checks than strangers do."""
    near = []
    if isinstance(value, Data):
        near = [value.array, *_variants(value)]
    elif isinstance(value, list | tuple) and value:
        others = itertools.chain(*_replacements(value[-1]))
        near = [value[:-1], (*value, value[-1]), *(type(value)([*value[:-1], x]) for x in others)]
    return [near or _NUMBERS, _NUMBERS + _STRANGERS]


def _places(arguments, parameters):
    """The arguments, and a typical value for each option that they leave out."""
    count = sum(isinstance(key, int) for key in arguments)
    given = [p for p in parameters if p.kind in _POSITIONAL][:count]
    first = next((x for x in arguments.values() if isinstance(x, Data)), _VECTOR)
    options = {
        p.name: first if str(p.annotation).startswith("Tensor") else p.default
        for p in parameters
        if p not in given and p.default is not p.empty
    }
    return options | arguments


def spoilt(call, rng):
    """The call with one argument replaced, or with one option added."""
    signatures = {"arguments": _own_parameters(call.path), "inputs": _forward_parameters(call.path)}
    places = [
        (part, key, value)
        for part, parameters in signatures.items()
        for key, value in _places(getattr(call, part), parameters).items()
    ]
    if not places:
        return call
    part, key, value = rng.choice(places)
    choices = rng.choice(_replacements(value))
    if call.path.startswith("Tensor.") and key == 0:  # a method's self is always a tensor
        choices = list(_variants(value))
    return dataclasses.replace(call, **{part: getattr(call, part) | {key: rng.choice(choices)}})
