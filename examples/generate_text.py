"""Continue a text with GPT-2, from the Hugging Face hub or from a folder.

    pip install ".[models]"
    python examples/generate_text.py "The quickest way to learn is" --model distilbert/distilgpt2 --tokens 30

One function reads the prompt and then loops, a token at a time, until the text ends. Each step writes its keys and
values into caches, and attends to the part of them that is filled.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet

FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def find(model):
    """The folder of a model, which is downloaded unless it names one."""
    folder = Path(model) if Path(model).is_dir() else Path(snapshot_download(model, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).exists()]:
        raise FileNotFoundError(f"{model} has no {' or '.join(missing)}.")
    return folder


class GPT2:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_bytes())
        if self.config.get("model_type") != "gpt2":
            raise ValueError(f"{folder} holds a model of type {self.config.get('model_type')!r}, not 'gpt2'.")
        self.weights = {}
        for name, value in load_file(folder / "model.safetensors").items():
            self.weights[name.removeprefix("transformer.")] = sg.shared(value.astype("float32", copy=False), name)
        self.heads = self.config["n_head"]
        self.depth = self.config["n_embd"] // self.heads

    def norm(self, x, name):
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return nnet.layer_norm(x, weight, bias, epsilon=self.config["layer_norm_epsilon"])

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def next_token(self, tokens, start, caches):
        """The likeliest token after `tokens`, which are at the positions from `start` on; and the new caches."""
        length = tokens.shape[0]
        stop = start + length
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][start + T.arange(length)]
        written = []
        for layer, cache in enumerate(caches):
            name = f"h.{layer}"
            projected = self.linear(self.norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
            projected = projected.reshape((length, 3, self.heads, self.depth)).transpose(1, 2, 0, 3)
            cache = T.set_subtensor(cache[:, :, start:stop], projected[1:])
            written.append(cache)
            mixed = nnet.attention(projected[0], cache[0, :, :stop], cache[1, :, :stop], causal=True, offset=start)
            x += self.linear(mixed.transpose(1, 0, 2).reshape(x.shape), f"{name}.attn.c_proj")
            hidden = nnet.gelu(self.linear(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc"), approximate=True)
            x += self.linear(hidden, f"{name}.mlp.c_proj")
        return T.argmax(self.weights["wte.weight"] @ self.norm(x[-1], "ln_f")), written

    def generator(self):
        """A function of a prompt's tokens and a count, at least 1, that gives up to so many more."""
        prompt, count = T.lvector("prompt"), T.lscalar("count")
        end = prompt.shape[0] + count
        empty = T.unbroadcast(T.zeros((2, self.heads, end, self.depth), "float32"), 1)
        first, caches = self.next_token(prompt, 0, [empty] * self.config["n_layer"])

        def step(position, token, *caches):
            following, written = self.next_token(token[None], position, caches)
            return [token, following, *written], sg.until(T.eq(token, self.config["eos_token_id"]))

        (tokens, *_), _ = sg.scan(step, T.arange(prompt.shape[0], end), [None, first, *caches])
        return sg.function([prompt, count], tokens)


def main(text, model="distilbert/distilgpt2", count=30):
    """The tokens that follow the text, and the same as text."""
    folder = find(model)
    network = GPT2(folder)
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    prompt = tokenizer.encode(text).ids or [network.config["eos_token_id"]]
    room = network.config["n_positions"] - len(prompt)
    if not 0 < count <= room:
        raise ValueError(f"After this prompt the model has room for 1 to {room} tokens, not {count}.")
    tokens = network.generator()(np.array(prompt), count).tolist()
    return tokens, tokenizer.decode(tokens)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=30)
    options = parser.parse_args()
    print(options.text + main(options.text, options.model, options.tokens)[1])
