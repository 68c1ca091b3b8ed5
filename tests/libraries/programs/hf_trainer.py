"""Trainer fine-tunes a tiny BERT with accumulation, evaluates it, and resumes from a checkpoint."""

import tempfile

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    PrinterCallback,
    Trainer,
    TrainingArguments,
)

torch.manual_seed(0)
rows = [{"input_ids": ids, "labels": int(ids[0] > 24)} for ids in torch.randint(1, 50, (32, 8))]
config = BertConfig(
    vocab_size=50, hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=64
)


def train(folder, **options):
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        max_steps=6,
        learning_rate=3e-3,
        warmup_steps=2,
        weight_decay=0.01,
        logging_steps=2,
        save_steps=4,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(
        model_init=lambda: BertForSequenceClassification(config),
        args=arguments,
        train_dataset=rows,
        eval_dataset=rows[:10],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train(**options)
    logs = [log for log in trainer.state.log_history if "loss" in log]
    print([(round(log["loss"], 3), round(log["grad_norm"], 2)) for log in logs])
    print(round(trainer.evaluate()["eval_loss"], 3))


with tempfile.TemporaryDirectory() as folder:
    train(folder)
    train(folder, resume_from_checkpoint=f"{folder}/checkpoint-4")
