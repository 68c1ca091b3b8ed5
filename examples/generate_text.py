"""Continue a prompt with one of transformers' causal language models."""

import braze

braze.install()

import sys
import time

import torch
from checkpoints import Checkpoint
from inputs import new_parser, non_negative, positive_integer
from transformers import AutoModelForCausalLM, TextStreamer

TOP_K = 40
# Below this only the likeliest token is ever drawn, and dividing by the temperature may overflow.
COLDEST = 1e-30


def main() -> None:
    parser = new_parser(__doc__, model="openai-community/gpt2")
    parser.add_argument("prompt", nargs="?", default="The best thing about a compiler is")
    parser.add_argument("--tokens", type=positive_integer, default=60, help="the most to add (%(default)s)")
    parser.add_argument("--temperature", type=non_negative, default=0.8, help="0 is greedy (%(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    model, tokenizer = Checkpoint(arguments.model).transformer(AutoModelForCausalLM)
    prompt = tokenizer.encode(arguments.prompt) or tokenizer.encode(
        tokenizer.bos_token or tokenizer.eos_token
    )
    context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if context and len(prompt) + arguments.tokens > context:
        sys.exit(
            f"the prompt's {len(prompt)} tokens and --tokens {arguments.tokens} "
            f"exceed the model's context of {context}"
        )

    print(arguments.prompt, end="", flush=True)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    # With the prompt as context, a tokenizer that trims the start of a text keeps the next word's space.
    streamer.token_cache = list(prompt)
    streamer.print_len = len(tokenizer.decode(prompt, skip_special_tokens=True))
    sampling = {"temperature": arguments.temperature, "top_k": TOP_K, "top_p": 1.0}
    options = {"do_sample": True, **sampling} if arguments.temperature > COLDEST else {"do_sample": False}
    given = torch.tensor([prompt], device=arguments.device)
    torch.manual_seed(arguments.seed)
    start = time.perf_counter()
    (tokens,) = model.to(arguments.device).generate(
        given,
        attention_mask=torch.ones_like(given),
        max_new_tokens=arguments.tokens,
        streamer=streamer,
        **options,
    )
    count = sum(token != tokenizer.eos_token_id for token in tokens[len(prompt) :].tolist())
    print(f"{count} tokens in {time.perf_counter() - start:.1f} s, compiling included", file=sys.stderr)


if __name__ == "__main__":
    main()
