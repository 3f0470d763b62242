"""Fine-tunes distilgpt2 for a few steps. It knows nothing of stepwatch.

stepwatch run examples/finetune_gpt2.py
"""

import tempfile

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

MODEL, LENGTH = "distilbert/distilgpt2", 32


def main():
    text = " ".join(f"{a} times {b} is {a * b}." for a in range(2, 14) for b in range(2, 14))
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[0]
    rows = tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            max_steps=8,
            per_device_train_batch_size=2,
            logging_steps=4,
            save_strategy="no",
            report_to=[],
        )
        dataset = [{"input_ids": row, "labels": row} for row in rows]
        Trainer(
            AutoModelForCausalLM.from_pretrained(MODEL), settings, train_dataset=dataset
        ).train()


if __name__ == "__main__":
    main()
