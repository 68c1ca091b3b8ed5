"""A tiny BERT behind the text-classification and fill-mask pipelines."""

import torch
from transformers import BertConfig, BertForMaskedLM, BertForSequenceClassification, BertTokenizer, pipeline

words = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "the",
    "film",
    "was",
    "good",
    "bad",
    "very",
    "not",
    "a",
]
tokenizer = BertTokenizer(vocab={word: n for n, word in enumerate(words)})
config = BertConfig(
    vocab_size=len(words),
    hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=64,
    initializer_range=0.3,
)
torch.manual_seed(0)
classify = pipeline("text-classification", BertForSequenceClassification(config).eval(), tokenizer=tokenizer)
for result in classify(["the film was good", "not a very good film", "bad"], batch_size=2):
    print(result["label"], round(result["score"], 3))
fill = pipeline("fill-mask", BertForMaskedLM(config).eval(), tokenizer=tokenizer)
print([(result["token_str"], round(result["score"], 3)) for result in fill("the film was [MASK]", top_k=3)])
