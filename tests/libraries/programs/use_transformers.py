"""Pretrained language models: `use_transformers.py generate|pipeline`."""

import sys

import torch
import transformers
from common import descend, report

if sys.argv[1] == "pipeline":
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    classify = transformers.pipeline("text-classification", name)
    answers = classify(["A wonderful film.", "It is a film, and it has an end."])
    report([answer["score"] for answer in answers])
else:
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    batch = tokenizer("The derivative of a sum is", return_tensors="pt")
    tokens = model.generate(**batch, max_new_tokens=6, do_sample=False)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    losses = descend(optimizer, lambda: model(tokens, labels=tokens).loss, 3)
    report([*tokens[0].tolist(), *losses])
