"""Train a character-level transformer on a text file, or by default on the manual that comes with Python.

pip install ".[examples]"
python examples/transformer.py [book.txt]
"""

import argparse
import math
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import autograd_mini as ag
from autograd_mini import nn, optim

CONTEXT, WIDTH, HEADS, DEPTH = 48, 64, 4, 2
BATCH, RATE = 16, 0.008
DTYPE = np.float32


class Attention(nn.Module):
    """softmax(QKᵀ / √size) V for each head, where a position sees only itself and those before it.

    This is all that a new layer takes: tensor ops, from which the gradient and the compiled code follow.
    """

    def __init__(self):
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, dtype=DTYPE) for _ in range(4))

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = (
            layer(x).reshape(batch, length, HEADS, -1).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = q @ k.mT / math.sqrt(WIDTH // HEADS)
        weights = nn.softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))
        return self.out((weights @ v).swapaxes(1, 2).reshape(x.shape))


class Block(nn.Module):
    def __init__(self):
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH, dtype=DTYPE), Attention())
        self.transform = nn.Sequential(
            nn.LayerNorm(WIDTH, dtype=DTYPE),
            nn.Linear(WIDTH, 4 * WIDTH, dtype=DTYPE),
            nn.SiLU(),
            nn.Linear(4 * WIDTH, WIDTH, dtype=DTYPE),
        )

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.transform(x)


class Transformer(nn.Module):
    def __init__(self, characters):
        self.characters = nn.Embedding(characters, WIDTH, dtype=DTYPE)
        self.positions = nn.Embedding(CONTEXT, WIDTH, dtype=DTYPE)
        for table in self.characters, self.positions:
            nn.init.normal_(table.weight, std=0.1)
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH, dtype=DTYPE), nn.Linear(WIDTH, characters, dtype=DTYPE))

    def forward(self, codes):
        """The logits of the character after each position."""
        return self.head(self.blocks(self.characters(codes) + self.positions(np.arange(codes.shape[1]))))


def python_manual():
    """The paragraphs behind `help()`, each only once, so that the held-out ones are not also trained on."""
    paragraphs = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return "\n".join(dict.fromkeys(part for part in paragraphs if not re.search(r"[-=*~]{4}", part)))


def excerpts(codes, count, rng):
    return codes[rng.integers(len(codes) - CONTEXT, size=(count, 1)) + np.arange(CONTEXT + 1)]


def next_character_loss(model, codes):
    return nn.cross_entropy(model(codes[:, :-1]), codes[:, 1:])


def continued(model, codes, count, rng, temperature=0.7):
    codes = list(codes)
    for _ in range(count):
        logits = model(np.array([codes[-CONTEXT:]]))[0, -1].numpy()
        codes.append(
            np.argmax(logits / temperature + rng.gumbel(size=logits.shape))
        )  # a draw from the softmax
    return codes


def main(text, steps):
    alphabet, codes = np.unique([ord(character) for character in text], return_inverse=True)
    training, held_out = np.split(codes, [len(codes) * 9 // 10])
    rng = np.random.default_rng(0)
    nn.seed(0)
    model = Transformer(len(alphabet))
    opt = optim.AdamW(model.parameters(), betas=(0.9, 0.99))
    print(f"{len(text):,} characters, {sum(p.size for p in model.parameters()):,} parameters")

    @ag.jit
    def step(codes):
        opt.zero_grad()
        loss = next_character_loss(model, codes)
        loss.backward()
        nn.clip_grad_norm_(model.parameters(), 1.0)
        opt.step()
        return loss

    for i in (progress := trange(steps, desc="training", unit="step")):
        opt.lr = RATE * min((i + 1) / 30, 1 - i / steps)
        progress.set_postfix_str(f"loss {step(excerpts(training, BATCH, rng)):.3f}", refresh=False)

    with ag.no_grad():
        test = excerpts(held_out, 128, rng)
        counts = np.bincount(training, minlength=len(alphabet)) + 1
        baseline = -np.log(counts / counts.sum())[test[:, 1:]].mean()
        loss = next_character_loss(model, test)
        print(
            f"Held-out loss: {loss:.2f} nats a character, against {baseline:.2f} from their frequencies alone"
        )
        sample = continued(model, held_out[:CONTEXT], 400, rng)[CONTEXT:]
    print("Sample:\n" + "".join(map(chr, alphabet[sample])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", type=Path, help="a UTF-8 text file")
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    try:
        text = options.path.read_text("utf-8") if options.path else python_manual()
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.path} as UTF-8 text: {error}")
    if len(text) < 20 * CONTEXT or len(set(text)) < 2:
        parser.error(f"the text needs at least {20 * CONTEXT} characters, and more than one kind")
    main(text, options.steps)
