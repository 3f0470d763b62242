"""Post-training and generation, with a small model made from a config. The argument names a job.

Prints what its own clock measured.
"""

import collections
import contextlib
import copy
import json
import sys
import time

import tokenizers
import torch
import transformers

SPENT = collections.Counter()
PROMPTS = [f"w{number % 50} w1 w2 w3" for number in range(64)]
# Warm-up may take half of the steps, and a verdict needs five more.
OPTIONS = {"use_cpu": True, "bf16": False, "max_steps": 6, "save_strategy": "no", "report_to": []}


@contextlib.contextmanager
def timed(phase):
    began = time.perf_counter()
    yield
    SPENT[phase] += time.perf_counter() - began


def make():
    words = ["<pad>", "</s>", *(f"w{number}" for number in range(500))]
    splitter = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "<pad>")
    )
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, pad_token="<pad>", eos_token="</s>"
    )
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(words), num_hidden_layers=1, pad_token_id=0, eos_token_id=1, **sizes
    )
    return transformers.LlamaForCausalLM(config), tokenizer


def slowed_generation(model):
    generate = model.generate
    waiting = transformers.LogitsProcessorList([lambda _, scores: time.sleep(0.03) or scores])
    model.generate = timed("generate")(
        lambda *args, **kwargs: generate(*args, logits_processor=waiting, **kwargs)
    )


@timed("reward")
def judge(completions, **_):
    time.sleep(0.2)
    return [float(len(one)) for one in completions]


def grpo(model, tokenizer, with_adapter=False):
    import datasets
    import peft
    import trl

    model.save_pretrained("model")
    sizes = {"per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 16}
    trainer = trl.GRPOTrainer(
        "model",
        judge,
        trl.GRPOConfig("out", gradient_accumulation_steps=2, beta=0.1, **sizes, **OPTIONS),
        datasets.Dataset.from_dict({"prompt": PROMPTS}),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM") if with_adapter else None,
    )
    slowed_generation(trainer.model)
    trainer.train()


def grpo_with_adapter(model, tokenizer):
    grpo(model, tokenizer, with_adapter=True)


def dpo(model, tokenizer):
    import datasets
    import trl

    reference = copy.deepcopy(model)
    reference.model.register_forward_hook(timed("reference")(lambda *_: time.sleep(1)))
    pairs = datasets.Dataset.from_dict(
        {"prompt": PROMPTS, "chosen": [" w4"] * 64, "rejected": [" w5"] * 64}
    )
    options = trl.DPOConfig("out", **OPTIONS)
    trl.DPOTrainer(model, reference, options, None, pairs, processing_class=tokenizer).train()


def by_hand(model, tokenizer):
    reference, optimizer = copy.deepcopy(model).eval(), torch.optim.SGD(model.parameters())
    reference.lm_head.register_forward_hook(lambda *_: time.sleep(0.1))
    slowed_generation(model)
    for _ in range(8):
        texts = model.generate(torch.full((4, 4), 5), min_new_tokens=16, max_new_tokens=16)
        rewards = torch.tensor(judge(tokenizer.batch_decode(texts)))
        with torch.no_grad(), timed("reference"):
            expected = reference(texts).logits
        found = model(texts).logits
        optimizer.zero_grad()
        ((found.mean((1, 2)) * rewards).mean() + (found - expected).square().mean()).backward()
        optimizer.step()


def distillation(model, tokenizer):
    teacher, optimizer = copy.deepcopy(model).eval(), torch.optim.SGD(model.parameters())
    teacher.lm_head.register_forward_hook(lambda *_: time.sleep(0.2))
    for texts in torch.utils.data.DataLoader(torch.full((64, 8), 5), 4):
        with torch.no_grad(), timed("reference"):
            expected = teacher(texts).logits
        optimizer.zero_grad()
        (model(texts).logits - expected).square().mean().backward()
        optimizer.step()


def only_generates(model, tokenizer):
    slowed_generation(model.eval())
    for _ in range(8):
        model.generate(torch.full((4, 4), 5), min_new_tokens=16, max_new_tokens=16)


torch.manual_seed(0)
globals()[sys.argv[1]](*make())
print(json.dumps({"time_s": SPENT}))
