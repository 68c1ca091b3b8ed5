"""sentence-transformers on a tiny BERT: encoding, similarity, search and a contrastive loss."""

import tempfile

import torch
from sentence_transformers import SentenceTransformer, util
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import BertConfig, BertModel, BertTokenizer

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
config = BertConfig(
    vocab_size=len(words),
    hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=64,
    initializer_range=0.3,
)
torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    model = SentenceTransformer(folder, local_files_only=True)
texts = ["the film was good", "not a very good film", "bad", "a bad film"]
vectors = model.encode(texts, batch_size=3, normalize_embeddings=True)
print([round(x, 3) for x in model.similarity(vectors, vectors)[0].tolist()])
print([hit["corpus_id"] for hit in util.semantic_search(vectors[:1], vectors, top_k=3)[0]])
loss = MultipleNegativesRankingLoss(model)([model.preprocess(texts[:2]), model.preprocess(texts[2:])], None)
loss.backward()
print(round(loss.item(), 3))
