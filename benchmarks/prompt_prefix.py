"""A causal model behind a long template: `PromptClassifier` beside whole prompts in batches.

    python benchmarks/prompt_prefix.py [--model distilbert/distilgpt2] [--masks 64]

Both sides explain one sentence with the same masks. The baseline is a good hand-written loop: prompts of one length
share a batch, so nothing is padded, and only the last position's logits are computed.
"""

import argparse
import inspect
import time
from collections import defaultdict

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import xstab
from xstab.models import PromptClassifier

EXAMPLES = [
    ("A warm and funny story about two sisters who rebuild their father's boat.", "positive"),
    ("The plot makes no sense, and the actors seem to know it.", "negative"),
    ("I checked my watch four times before the first hour was over.", "negative"),
    ("Every scene is beautifully shot, and the ending is earned.", "positive"),
    ("A tired sequel that repeats old jokes with less energy.", "negative"),
    ("The young lead is a delight from her first line to her last.", "positive"),
    ("Loud, long and empty, it mistakes noise for excitement.", "negative"),
    ("It trusts its audience, and the quiet moments land hardest.", "positive"),
]
TEMPLATE = (
    "Decide whether each film review is positive or negative. Answer with one word, and nothing else.\n\n"
    + "".join(f"Review: {review}\nSentiment: {label}\n\n" for review, label in EXAMPLES)
    + "Review: {text}\nSentiment:"
)
LABELS = ["negative", "positive"]
TEXT = "The story is slow at first, but the acting is wonderful"
BATCH_SIZE = 8  # About 2,000 tokens a pass, beyond which a CPU gains nothing.


def whole_prompts(model, tokenizer):
    columns = [tokenizer(" " + label, add_special_tokens=False).input_ids[0] for label in LABELS]
    keep = {"logits_to_keep", "num_logits_to_keep"} & inspect.signature(model.forward).parameters.keys()

    @torch.no_grad()
    def predict_proba(texts):
        ids = tokenizer([TEMPLATE.format(text=text) for text in texts]).input_ids
        by_length = defaultdict(list)
        for row, tokens in enumerate(ids):
            by_length[len(tokens)].append(row)
        scores = np.empty((len(texts), len(LABELS)))
        for rows in by_length.values():
            for part in np.split(np.array(rows), range(BATCH_SIZE, len(rows), BATCH_SIZE)):
                batch = torch.tensor([ids[row] for row in part])
                logits = model(input_ids=batch, use_cache=False, **dict.fromkeys(keep, 1)).logits
                scores[part] = logits[:, -1, columns].softmax(-1)
        return scores

    return xstab.as_predictor(predict_proba, batch_size=10_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--masks", type=int, default=64)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model).float().eval()
    sides = {
        "whole prompts": whole_prompts(model, tokenizer),
        "PromptClassifier": PromptClassifier(model, tokenizer, TEMPLATE, LABELS),
    }
    print(f"{arguments.model}, a template of {len(tokenizer(TEMPLATE.format(text='')).input_ids)} tokens")
    seconds, scores = [], []
    for name, predictor in sides.items():
        start = time.process_time()
        explanation = xstab.explain(predictor, TEXT, xstab.KernelShap(arguments.masks), label=1, rng=0)
        seconds.append(time.process_time() - start)
        scores.append(explanation.values)
        print(f"{name:>18}: {seconds[-1]:5.1f} s of CPU for {explanation.n_queries} queries")
    gap = np.abs(scores[0] - scores[1]).max()
    print(f"{seconds[0] / seconds[1]:.1f} times faster; scores up to {np.abs(scores).max():.2f} differ by {gap:.0e}")


if __name__ == "__main__":
    main()
