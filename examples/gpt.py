"""Train a small GPT on the characters of a text file, and print text that it makes up."""

import argparse
import functools
import math
import sys
import unicodedata
from pathlib import Path
from typing import Any

from tqdm import trange

import retape
from retape import Tensor, nn
from retape.nn import functional as F

HEADS = 4
DROPOUT = 0.1
TEMPERATURE = 0.8
TEST_WINDOWS = 200  # at most


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attend_out = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.drop = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor) -> Any:
        query, key, value = self.attend_in(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.drop(self.attend_out(seen.transpose(1, 2).flatten(2)))
        return x + self.drop(self.mix(x))


class GPT(nn.Module):
    """Gives the logits of the character after each one, from that one and those before it."""

    def __init__(self, alphabet: int, context: int, width: int, layers: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(alphabet, width)
        self.places = nn.Parameter(retape.randn(context, width) * 0.02)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, alphabet))
        nn.init.normal_(self.characters.weight, std=0.02)

    def forward(self, codes: Tensor) -> Tensor:
        x = self.characters(codes) + self.places[: codes.size(1)]
        logits: Tensor = self.head(self.blocks(x))
        return logits


def surprise(model: GPT, windows: Tensor) -> Tensor:
    """The mean loss over all but the first character of each window, in bits."""
    logits = model(windows[:, :-1])
    return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten()) / math.log(2)


def train(model: GPT, codes: Tensor, options: argparse.Namespace) -> None:
    optimizer = retape.optim.AdamW(model.parameters(), options.lr, weight_decay=0.1)
    schedule = retape.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    offsets = retape.arange(options.context + 1, device=codes.device)

    def train_on_batch() -> Tensor:
        shape = options.batch_size, 1
        starts = retape.randint(len(codes) - options.context, shape, device=codes.device)
        loss = surprise(model, codes[starts + offsets])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    # As a pure function it is one graph, although it indexes with numbers that it has just drawn.
    compiled = functools.partial(retape.compile, pure=True)
    step = (retape.compiler.disable if options.eager else compiled)(train_on_batch)
    with trange(options.steps, desc="training", unit="batch") as progress:
        for _ in progress:
            progress.set_postfix(bits=step().item(), refresh=False)
            schedule.step()


@retape.no_grad()
def continuation(model: GPT, start: Tensor, length: int) -> list[int]:
    """`length` codes to follow `start`, each drawn from as many codes as `start` has."""
    window, drawn = start, []
    for _ in range(length):
        code = retape.multinomial(F.softmax(model(window[None])[0, -1] / TEMPERATURE, dim=0), 1)
        window = retape.cat([window[1:], code])
        drawn.append(int(code))
    return drawn


def read_text(path: Path, encoding: str) -> str:
    """With Unix line ends, composed accents and no byte order mark, however it was saved."""
    remedy = "name its encoding, as in --encoding utf-16 or --encoding cp1252"
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        sys.exit(f"cannot read {path} as {encoding}: {error}; {remedy}")
    except (OSError, LookupError) as error:
        sys.exit(f"cannot read {path}: {error}")
    if "\0" in text:
        sys.exit(f"cannot read {path} as {encoding}: it has NUL bytes; if it is text, {remedy}")
    return unicodedata.normalize("NFC", text.replace("\ufeff", "")).strip()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("text", type=Path, help="the file to learn from; a tenth is held out")
    parser.add_argument("--encoding", default="utf-8", help="of the file")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--eager", action="store_true", help="do not compile the training step")
    parser.add_argument("--steps", type=int, default=1000, help="batches to train on")
    parser.add_argument("--batch-size", type=int, default=16, help="windows of text per step")
    parser.add_argument("--context", type=int, default=64, help="characters per window")
    parser.add_argument("--width", type=int, default=96, help=f"a multiple of {HEADS}")
    parser.add_argument("--layers", type=int, default=3, help="transformer blocks")
    parser.add_argument("--lr", type=float, default=3e-3, help="the highest learning rate")
    parser.add_argument("--length", type=int, default=500, help="characters to make up")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and all draws")
    options = parser.parse_args()
    for name in ("steps", "batch_size", "context", "width", "layers", "lr", "length"):
        if not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be positive")
    if options.width % HEADS:
        parser.error(f"--width must be a multiple of the {HEADS} attention heads")
    try:
        retape.empty(0, device=options.device)
    except (AssertionError, RuntimeError) as error:
        parser.error(f"--device {options.device}: {error}")
    return options


def main() -> None:
    options = parse_options()
    text, window = read_text(options.text, options.encoding), options.context + 1
    if len(text) < 10 * window:
        sys.exit(
            f"{options.text} has {len(text)} characters, and --context {options.context} needs "
            f"{10 * window}; name a longer text, or lower --context"
        )
    alphabet = sorted(set(text))
    numbers = {character: code for code, character in enumerate(alphabet)}
    codes = retape.tensor([numbers[character] for character in text], device=options.device)
    held_out = len(text) // 10
    retape.manual_seed(options.seed)
    model = GPT(len(alphabet), options.context, options.width, options.layers).to(options.device)
    train(model, codes[:-held_out], options)

    model.eval()
    tests = codes[-held_out:][: min(held_out // window, TEST_WINDOWS) * window].view(-1, window)
    with retape.no_grad():
        bits = surprise(model, tests).item()
    print("".join(alphabet[code] for code in continuation(model, tests[0, 1:], options.length)))
    print(
        f"\nheld-out loss: {bits:.3f} bits per character; guessing: {math.log2(len(alphabet)):.3f}"
    )


if __name__ == "__main__":
    main()
