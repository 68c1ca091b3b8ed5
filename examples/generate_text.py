"""Continue a prompt with GPT-2."""

import re
import sys
import time
from itertools import takewhile

from checkpoints import Checkpoint
from inputs import new_parser, non_negative, positive_integer
from models.gpt import GPT, Config
from tokenizers.decoders import DecodeStream

import braze as torch

END_OF_TEXT = "<|endoftext|>"
REQUIRED = {"model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5}


def load(checkpoint: Checkpoint) -> GPT:
    settings = checkpoint.settings("config.json", REQUIRED)
    if settings.get("scale_attn_by_inverse_layer_idx") or not settings.get("scale_attn_weights", True):
        sys.exit(f"{checkpoint.name}: this example needs GPT-2's usual scaling of attention scores")
    weights = {}
    for name, tensor in checkpoint.weights().items():
        # Older checkpoints hold the causal mask, and all of them store linear layers transposed.
        if not name.endswith((".attn.bias", ".attn.masked_bias")):
            linear = re.search(r"\.c_\w+\.weight$", name)
            weights[name.removeprefix("transformer.")] = tensor.T if linear else tensor
    model = GPT(
        Config(*(settings[key] for key in ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")))
    )
    checkpoint.fill(model, weights)
    return model.eval()


def main() -> None:
    parser = new_parser(__doc__, model="openai-community/gpt2")
    parser.add_argument("prompt", nargs="?", default="The best thing about a compiler is")
    parser.add_argument("--tokens", type=positive_integer, default=60, help="the most to add (%(default)s)")
    parser.add_argument("--temperature", type=non_negative, default=0.8, help="0 is greedy (%(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    checkpoint = Checkpoint(arguments.model)
    model = load(checkpoint).to(arguments.device)
    tokenizer = checkpoint.tokenizer()
    prompt = tokenizer.encode(arguments.prompt or END_OF_TEXT).ids
    if len(prompt) + arguments.tokens > model.config.context:
        sys.exit(
            f"the prompt's {len(prompt)} tokens and --tokens {arguments.tokens} "
            f"exceed the model's context of {model.config.context}"
        )

    torch.manual_seed(arguments.seed)
    print(arguments.prompt, end="", flush=True)
    # A character may span several tokens, which the stream holds back until it is whole.
    stream = DecodeStream(skip_special_tokens=True)
    end = tokenizer.token_to_id(END_OF_TEXT)
    count, start = 0, time.perf_counter()
    tokens = model.generate(prompt, arguments.tokens, arguments.temperature)
    for token in takewhile(lambda token: token != end, tokens):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
        count += 1
    print(flush=True)
    print(f"{count} tokens in {time.perf_counter() - start:.1f} s, compiling included", file=sys.stderr)


if __name__ == "__main__":
    main()
