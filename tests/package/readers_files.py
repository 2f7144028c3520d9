"""Small stand-ins for the files and runs that the manual takes its reader to have."""

import json
import re
import shutil

from installed import shell
from published import download

TEXT = "".join(f"The square of {n} is {n * n}.\n" for n in range(2000))
JOB = """
run.steps = 14
data = { train = "book.txt", sequence_length = 16, batch_size = 128, eval_fraction = 0.02 }
model = { arch = "llama", bias = false, layers = 1, width = 64, heads = 2 }
"""
MODEL_ZOO = {
    "model": {
        "hidden_size": 16,
        "num_heads": 2,
        "filter_size": 24,
        "num_hidden_layers": 1,
        "vocab_size": 256,
        "max_position_embeddings": 8,
    },
    "train_input": {"data_processor": "Gpt2SyntheticDataProcessor", "batch_size": 1},
    "optimizer": {"optimizer_type": "adamw"},
    "runconfig": {"max_steps": 3, "checkpoint_steps": 3, "model_dir": "model_dir"},
}
MAXTEXT = {
    "base_emb_dim": 16,
    "base_num_query_heads": 2,
    "base_num_kv_heads": 1,
    "base_mlp_dim": 16,
    "head_dim": 8,
    "vocab_size": 256,
    "max_target_length": 8,
    "dataset_type": "synthetic",
    "steps": 3,
}
FILES = dict.fromkeys(["book.txt", "my.txt", "notes.txt", "plays.txt", "tinyshakespeare.txt"], TEXT)
FILES |= {"corpus/a.txt": TEXT * 20, "held-out/a.txt": TEXT, "report.txt": TEXT[:500]}
FILES |= dict.fromkeys(["job.toml", "run.toml", "tune.toml"], JOB)
FILES |= {"more.jsonl": json.dumps({"text": TEXT}), "params.yaml": json.dumps(MODEL_ZOO)}
FILES["riddles.jsonl"] = json.dumps({"query": "Two and two?", "choices": ["4", "5"], "gold": 0})
for folder in ("", "src/MaxText/configs/"):
    FILES[folder + "base.yml"] = json.dumps(MAXTEXT)
    for name in ("llama2-7b", "llama3-8b"):
        FILES[f"{folder}models/{name}.yml"] = "base_num_decoder_layers: 1"

GPT2, CHAT = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
# The models that a page with these words needs, in Hugging Face's cache.
MODELS = {"gpt2": GPT2, "chat": CHAT, "riddles": CHAT, "quiz": "HuggingFaceTB/SmolLM2-135M"}
# What must have happened before a page whose commands match a pattern.
BEFORE = {
    "(convert|show) runs/mine": "trainer run.toml --run.dir=runs/mine",
    "runs/base": "trainer run.toml --run.dir=runs/base",
    "show runs/mine": "trainer run.toml --run.dir=runs/mine --run.steps=120",
    "checkpoint_5000": (
        "trainer ckpt convert runs/mine one.mdl --to=mdl --layout=modelzoo && "
        "mkdir model_dir && mv one.mdl model_dir/checkpoint_5000.mdl"
    ),
    "--coordinates": (
        "sed -i 's/heads = 2/&, mup = { base_width = 64, base_mlp_width = 256 }/;"
        "s/batch_size = 128/batch_size = 2/' job.toml"
    ),
    "more.jsonl.gz": "gzip more.jsonl",
    "jsonl.zst": "zstd more.jsonl -o corpus/more.jsonl.zst",
    "^trainer generate runs/shakespeare": (
        "trainer run.toml --run.dir=runs/shakespeare && "
        f"trainer --run.dir=runs/chat --data.train=examples/chats.jsonl --data.tokenizer={CHAT} "
        "--model.arch=llama --model.layers=1 --model.max_positions=8192 --run.steps=1"
    ),
}


def provide_for(commands, workspace):
    for name, text in FILES.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(text)
    for word, name in MODELS.items():
        if word in commands:
            download(name, "model.safetensors")
    if "models/gpt2" in commands:
        weights = shutil.ignore_patterns("*.safetensors")
        shutil.copytree(download(GPT2), workspace / "models/gpt2", ignore=weights)
    for pattern, script in BEFORE.items():
        if re.search(pattern, commands):
            shell(script, cwd=workspace)
