"""A model behind llama-cpp-python's server, against the same model run by transformers.

    pip install gguf "llama-cpp-python[server]"
    python benchmarks/served.py --cache DIR [--python PYTHON]

It converts SmolLM2 to a GGUF file in DIR, in single precision, and serves it on the loopback address while it runs.
`--python` is the interpreter that has llama-cpp-python, if this one does not.
"""

import argparse
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np
import openai
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

import xstab
from xstab.models import TextGenerator

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The server takes seconds to echo a prompt, so these are short.
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{passages}\n{question}"}]
INPUTS = [
    {"question": "Where does Ida live?", "passages": ["Tom keeps bees.", "Ida lives in Oslo.", "Jon lives in Rome."]},
    {"question": "Where is the café?", "passages": ["It rains.", "The café is in Malmö."], "answer": "In Malmö ☕"},
]


def convert(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, path: Path) -> None:
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    ids = range(config.vocab_size)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    kinds = [gguf.TokenType.CONTROL if i in tokenizer.added_tokens_decoder else gguf.TokenType.NORMAL for i in ids]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(ids))
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring coordinates, and transformers halves.
            weight = weight.reshape(-1, 2, config.head_dim // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(path: Path, python: str) -> Iterator[openai.OpenAI]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {"model": path, "host": "127.0.0.1", "port": port, "n_ctx": 256, "n_threads": 1, "n_threads_batch": 1}
    command = [python, "-m", "llama_cpp.server", *(f"--{name}={value}" for name, value in options.items())]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused")
            client.with_options(max_retries=20).models.list()  # Waits for the server to start.
            yield client
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(NAME).float()
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    path = options.cache / "smollm2.gguf"
    if not path.exists():
        options.cache.mkdir(parents=True, exist_ok=True)
        convert(model, tokenizer, path)
    local = TextGenerator(model, tokenizer, template=CHAT, max_new_tokens=12)
    with serving(path, options.python) as client:
        served = TextGenerator(NAME, tokenizer, client=client, template=CHAT, max_new_tokens=12)
        for x in INPUTS:
            start = time.perf_counter()
            there = xstab.explain(served, x)
            seconds = time.perf_counter() - start
            here = xstab.explain(local, x | {"answer": there.answer})
            print(f"answers: {served.generate(x)!r} served, {local.generate(x)!r} local; explained {there.answer!r}")
            print(f"  served {there.values.round(3)} in {seconds:.0f} s, local {here.values.round(3)}")
            print(f"  largest difference {np.abs(there.values - here.values).max():.4f}")


if __name__ == "__main__":
    main()
