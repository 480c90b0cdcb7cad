"""Tiny transformers classifiers with random weights, and tokenizers built in memory. Nothing is downloaded."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SPECIAL = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
WORDS = ["a", "the", "good", "bad", "fine", "dull", "film", "plot", "not", "very", "but", "is", "and", ",", ".", "!"]
VOCABULARY = {token: i for i, token in enumerate([*SPECIAL.values(), *WORDS])}
POSITIONS = 32

_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
# The default of 0.02 would make every probability all but equal.
_BERT = {**_SIZES, "max_position_embeddings": POSITIONS, "initializer_range": 0.3}
_SETTINGS = {
    "bert": _BERT,
    "distilbert": {
        "dim": 16,
        "n_layers": 1,
        "n_heads": 2,
        "hidden_dim": 16,
        "max_position_embeddings": POSITIONS,
        "initializer_range": 0.3,
    },
    "roberta": _BERT,
    "deberta-v2": {**_BERT, "pooler_hidden_size": 16},
    "albert": {**_BERT, "embedding_size": 8},
    "xlnet": {"d_model": 16, "n_layer": 1, "n_head": 2, "d_head": 8, "d_inner": 16, "initializer_range": 0.3},
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": POSITIONS, "initializer_range": 0.3},
    "llama": {**_BERT, "num_key_value_heads": 2},
    "gemma": {**_BERT, "num_key_value_heads": 2, "head_dim": 8},
    "bart": {
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
        "encoder_ffn_dim": 16,
        "decoder_ffn_dim": 16,
        "max_position_embeddings": POSITIONS,
        "scale_embedding": True,
        "init_std": 0.3,
    },
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1},
}
FAMILIES = tuple(_SETTINGS)
DECODERS = ("gpt2", "llama", "gemma")
# Each of these is here for one trait, and is not tried on everything.
_SETTINGS |= {
    "mistral": _SETTINGS["llama"],
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
    "mpt": {"d_model": 16, "n_heads": 2, "n_layers": 1, "max_seq_len": POSITIONS, "initializer_range": 0.3},
}


def tiny_tokenizer(family="bert", **options):
    """One token a word. Like GPT-2's, a decoder's adds no special tokens and has no pad or mask token."""
    backend = Tokenizer(models.WordLevel(VOCABULARY, unk_token=SPECIAL["unk"]))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    roles = ("bos", "eos", "unk") if family in DECODERS else SPECIAL
    if family not in DECODERS:
        ends = [(token, VOCABULARY[token]) for token in ("<s>", "</s>")]
        backend.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1", special_tokens=ends
        )
    tokens = {f"{role}_token": SPECIAL[role] for role in roles}
    options.setdefault("model_input_names", ["input_ids", "attention_mask"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens, **options)


def tiny_model(family="bert", seed=0, head=transformers.AutoModelForSequenceClassification, **settings):
    """A sequence classifier, unless `head` says otherwise, in training mode. `settings` go to its config."""
    ids = {f"{role}_token_id": VOCABULARY[SPECIAL[role]] for role in ("bos", "eos", "pad")}
    if family in DECODERS:
        ids["pad_token_id"] = None
    settings = {"vocab_size": len(VOCABULARY), **ids, **_SETTINGS[family], **settings}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(family, **settings)
        return head.from_config(config)


def tiny_language_model(family, **settings):
    is_causal = family not in ("t5", "bart")
    head = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForSeq2SeqLM
    return tiny_model(family, head=head, **settings)


def tiny_pipeline(family="bert", model=None, **options):
    """A text-classification pipeline. `options` go to `transformers.pipeline`."""
    model = tiny_model(family) if model is None else model
    tokenizer = tiny_tokenizer(family)
    return transformers.pipeline("text-classification", model=model, tokenizer=tokenizer, device="cpu", **options)


def logits_one_by_one(model, tokenizer, texts):
    """What the model gives for each text alone, with no part of xstab in between."""
    training = model.training
    model.eval()
    with torch.no_grad():
        rows = [model(input_ids=tokenizer(text, return_tensors="pt")["input_ids"]).logits[0] for text in texts]
    model.train(training)
    return torch.stack(rows).double()
