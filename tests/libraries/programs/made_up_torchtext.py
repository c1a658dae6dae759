"""A stand-in for torchtext, whose last release loads beside no current PyTorch.

It has what pytorch/examples' scripts ask for, and made-up sentences in place of their datasets.
"""

import sys
from types import SimpleNamespace

import torch

_LABELS = "entailment", "neutral", "contradiction"


def _sentence(language, number):
    return " ".join(f"{language}{(number + n * n) % 23}" for n in range(2 + number % 5))


class _Vocab(list):
    def __call__(self, tokens):
        return [self.index(x) if x in self else self.default for x in tokens]

    def set_default_index(self, index):
        self.default = index


def _vocabulary(sentences, specials=(), **options):
    return _Vocab([*specials, *sorted({x for tokens in sentences for x in tokens})])


def _multi30k(split, language_pair):
    return [[_sentence(x, n) for x in language_pair] for n in range(32 if split == "train" else 8)]


class _Field:
    def __init__(self, sequential=True, **options):
        self.sequential = sequential

    def build_vocab(self, *datasets):
        words = [[f"en{n}" for n in range(23)] if self.sequential else _LABELS]
        self.vocab = _vocabulary(words, specials=["<unk>", "<pad>"][: 1 + self.sequential])

    def tensor(self, texts):
        rows = [torch.tensor(self.vocab(x.split())) for x in texts]
        return torch.nn.utils.rnn.pad_sequence(rows, padding_value=1)


def _snli(words, labels):
    def example(n):
        return words, _sentence("en", n), _sentence("en", 3 * n + 1), labels, _LABELS[n % 3]

    return [[example(n) for n in range(count)] for count in (32, 8, 8)]


class _Batches(list):
    def init_epoch(self):
        """The order is always the same."""


def _batch(examples):
    (words, *_), premises, hypotheses, (labels, *_), answers = zip(*examples)
    texts = {"premise": words.tensor(premises), "hypothesis": words.tensor(hypotheses)}
    return SimpleNamespace(**texts, label=labels.tensor(answers)[0], batch_size=len(examples))


def _batches(datasets, batch_size, device):
    return [
        _Batches(_batch(x[at : at + batch_size]) for at in range(0, len(x), batch_size))
        for x in datasets
    ]


_MODULES = {
    "data": {},
    "data.utils": {"get_tokenizer": lambda kind, language: str.split},
    "vocab": {"build_vocab_from_iterator": _vocabulary},
    "datasets": {"Multi30k": _multi30k, "multi30k": SimpleNamespace(URL={})},
    "legacy": {
        "data": SimpleNamespace(Field=_Field, BucketIterator=SimpleNamespace(splits=_batches)),
        "datasets": SimpleNamespace(SNLI=SimpleNamespace(splits=_snli)),
    },
}
sys.modules.update({f"torchtext.{x}": SimpleNamespace(**names) for x, names in _MODULES.items()})
