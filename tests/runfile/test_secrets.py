"""No secret is stored or served, and ordinary text stays readable. All secrets here are made up."""

import base64
import json
import random
import shlex
import string
import sys
import uuid
from pathlib import Path

import pytest
from support import latest, script, stepwatch

import stepwatch as sw
from stepwatch._runfile import format as fmt
from stepwatch._runfile import secrets
from stepwatch._runfile.chunks import Chunks

KEY = "q7Zk2LxW9vRb4TnY"
NAMED = [
    "Authorization: Bearer X",
    "Authorization: Basic X",
    "{'api_key': 'X'}",
    '{"auth": {"clientSecret":"X"}}',
    "password = X",
    "the password is X",
    "Command '['upload', '--key', 'X']' returned non-zero exit status 1.",
    "https://bucket.example.com/a.tar?X-Amz-Signature=X&part=1",
    "Max retries exceeded with url: /a/b?code=X (Caused by None)",
    "sig=X",
    "AccountName=me;AccountKey=X;EndpointSuffix=example.net",
    "https://hooks.example.com/services/T01/B02/X",
    "https://example.com/api/webhooks/12/X",
    "https://example.com/page#X",
    "postgres://me:X@host/db",
    "postgres://me:a/X@host/db",
    "https://X@example.com/repo.git",
    "me:X@host",
    "--hubToken X",
    "--hf_token=X",
    "--PWD X",
    "--opts WANDB.API_KEY X",
    "+db.password=X",
    *(f"--{name} X" for name in ("token", "wandb-api-key", "secret", "credentials", "auth")),
    *(f"{start}Xaaaaaaaaaaaaaaaaaaaaaa" for start in ("hf_", "sk-", "ghp_", "glpat-", "AKIA")),
    "AWS_SECRET_ACCESS_KEY=X",
    "sh -c 'python train.py --password X --lr 1'",
]
UNNAMED = [
    "X",
    "--foo X",
    "-pX",
    "a=X",
    "rejected 'X'.",
    "https://example.com/v1/X/send",
    "/no/X/a",
]
ORDINARY = [
    "mat1 and mat2 shapes cannot be multiplied (64x128 and 256x10)",
    "The size of tensor a (3) must match the size of tensor b (4) at non-singleton dimension 1",
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.15 GiB of "
    "which 1.06 GiB is free. Try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. See "
    "(https://pytorch.org/docs/stable/notes/cuda.html)",
    "DefaultCPUAllocator: can't allocate memory: you tried to allocate 40000000000000 bytes.",
    "[Errno 2] No such file or directory: '/data/imagenet/train/n01440764/n01440764_10026.JPEG'",
    "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
    "Error(s) in loading state_dict for GPT2LMHeadModel:\n\tMissing key(s) in state_dict: "
    '"transformer.h.0.attn.c_attn.weight". size mismatch: torch.Size([50257, 768])',
    "[torch.cuda.FloatTensor [64, 10]], which is output 0 of AsStridedBackward0, is at version 2",
    "Key 'lr' is not in struct\n    full_key: model.lr",
    "DataLoader worker (pid 12345) is killed by signal: Bus error.",
    "The tokenizer does not have a padding token. pad_token = tokenizer.eos_token",
    "password authentication failed",
    "文件不存在: données/größe.csv",
]
COMMANDS = [
    "torchrun --nproc_per_node=8 --rdzv_backend c10d --rdzv_endpoint node01:29500 train.py",
    "--model meta-llama/Llama-3.1-8B-Instruct --lr 3e-4 --betas 0.9,0.95 --bf16 --device cuda:0",
    "Qwen/Qwen3-30B-A3B mistralai/Mixtral-8x7B-v0.1 HuggingFaceH4/zephyr-7b-beta facebook/wav2vec2",
    "vit_base_patch16_224 ResNet50_Weights.IMAGENET1K_V2 efficientnet_b0 BreakoutNoFrameskip-v4",
    "--config configs/resnet/resnet50_8xb32_in1k.py +trainer.max_epochs=10 optimizer=adamw",
    "--resume outputs/2024-05-01_12-30-00/checkpoint-15000/step100000.safetensors",
    "--tokenizer gpt2 --max-tokens=9 --monkey 1 --use_auth_token --eos_token end s3://a/b-1/c.tar",
]


@pytest.mark.parametrize(
    ("form", "secret"),
    [(form, "hunter2") for form in NAMED] + [(form, KEY) for form in NAMED + UNNAMED],
)
def test_a_secret_is_masked_in_a_message_and_in_a_command(form, secret):
    text = form.replace("X-Amz", "x-Amz").replace("X", secret)
    arguments = shlex.split(text) if text.startswith(("-", "sh ")) else [text]
    for masked in (secrets.mask(text), " ".join(secrets.mask_command(arguments))):
        assert secret not in masked and secrets.MASK in masked


@pytest.mark.parametrize("text", ORDINARY + COMMANDS)
def test_ordinary_text_is_kept(text):
    assert secrets.mask(text) == text
    arguments = text.split() if text in COMMANDS else [text]
    assert secrets.mask_command(arguments) == arguments


def test_random_keys_are_masked_with_no_name_to_go_by():
    chance = random.Random(0)
    alphabets = (string.ascii_letters + string.digits, "0123456789abcdef", string.ascii_lowercase)
    for _ in range(300):
        keys = ["".join(chance.choices(one, k=size)) for one in alphabets for size in (20, 40)]
        keys += [str(uuid.UUID(int=chance.getrandbits(128)))]
        keys += [base64.b64encode(chance.randbytes(30)).decode().lstrip("/")]
        assert {secrets.mask(key) for key in keys} == {"***"}


def test_a_path_is_kept_as_far_as_it_exists_or_is_harmless():
    Path(KEY).mkdir()
    assert secrets.mask(f"--data={KEY}") == f"--data={KEY}"
    assert secrets.mask(f"no {KEY}/part-{KEY[::-1]}.tar.") == f"no {KEY}/part-***.tar."


def test_source_keeps_its_code_and_its_lines():
    source = """key = split(key)  # was KEY
login(key="hunter2", name='run "1"'); env["HF_TOKEN"] = 'hunter2'; x = a%b
post({"password": "hunter2"}, '''first
KEY''')"""
    masked = source.replace("KEY", "***").replace("hunter2", "***")
    assert secrets.mask_source(source.replace("KEY", KEY)) == masked


LEAKY = f"""
    import time, stepwatch as sw
    for step in sw.steps(range(30)):
        with sw.phase("fetch https://example.com/a?sig={KEY}"):
            time.sleep(0.01); headers = {{"token": "hunter2"}}
        sw.log(**{{"loss {KEY}": 1, "loss {KEY}2": 3}})
    sw.end("{KEY}")
    raise ValueError("refused: " + str(headers) + " {KEY}")
"""


def test_no_file_page_or_export_of_a_run_has_its_secrets():
    job = f"A={KEY} {shlex.quote(sys.executable)} {script(LEAKY)}"
    stepwatch("run", "--", "sh", "-c", job)
    report = latest()
    assert (report["name"], report["error"]["message"]) == ("job", "refused: {'token': '***'} ***")
    assert report["metrics"]["train"] == {"loss ***": 1, "loss *** (2)": 3}
    sw.load().to_html("page.html")
    sw.load().export("csv", "steps.csv")
    sw.load().export("perfetto", "trace.json")
    texts = [Path(name).read_text() for name in ("page.html", "steps.csv", "trace.json")]
    assert "time.sleep(0.01)" in texts[0]
    for file in Path(report["path"]).glob("*.swr"):
        texts += [content.decode("latin-1") for _, content in Chunks(str(file))]
    assert not [text for text in (*texts, json.dumps(report)) if KEY in text or "hunter2" in text]


def test_a_run_of_the_earlier_release_is_masked_when_it_is_read():
    name = f"A={KEY} python train"
    meta = {"role": "process", "launch": "a", "start": 0, "unix_time": 1.0, "pid": 1, "name": name}
    notes = [
        ("process", {"command": ["python", "train.py", "--hubToken", "hunter2"]}),
        ("end", {"status": "failed", "error": "OSError", "message": f"refused {KEY}"}),
        ("warning", {"message": f"end('{KEY}') has no begin"}),
    ]
    chunks = fmt.json_chunk(fmt.META, meta) + fmt.json_chunk(fmt.NOTES, notes)
    Path("old.swr").write_bytes(fmt.PREAMBLE.pack(fmt.MAGIC, 1) + chunks)
    report = sw.load("old.swr").to_dict()
    assert report["command"] == ["python", "train.py", "--hubToken", "***"]
    assert report["error"]["message"] == "refused ***"
    assert KEY not in json.dumps(report)
