"""Runs and exports in the working directory, and the same models in `transformers`."""

import shutil
from pathlib import Path

import torch
import transformers
from program import REFUSED, RunFolder, trainer


def load(folder, kind=transformers.AutoModelForCausalLM, **settings):
    """Every stored tensor has a place, and every place a tensor."""
    model, report = kind.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **settings
    )
    assert not any(report.values()), report
    return model.eval()


def train(*options, run="run", steps=2):
    return trainer(
        f"--run.dir={run}",
        f"--run.steps={steps}",
        "--run.threads=1",
        "--data.train=text.txt",
        "--data.batch_size=2",
        "--precision.dtype=fp32",
        "--optimizer.lr=0.01",
        *options,
    )


def recorded(run="run"):
    return RunFolder(run).config()


def export(checkpoint, *options, to="out"):
    assert (
        trainer("ckpt", "convert", checkpoint, to, "--to=hf", *options).stdout
        == f"{Path.cwd() / to}\n"
    )
    return Path(to)


def refusal(*arguments):
    return trainer(*arguments, expect=REFUSED).stderr


def loss_of(model, rows):
    """Each row is its tokens, and for each whether it counts."""
    losses = []
    for tokens, counts in rows:
        ids = torch.tensor(tokens)
        with torch.no_grad():
            logits = model(ids[None, :-1]).logits[0]
        each = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
        losses.append(each[torch.tensor(counts[1:])])
    return torch.cat(losses).mean().item()


def put_in_cache(cache, name, source, commit="0123456789" * 4, reference="main"):
    repository = cache / f"models--{name.replace('/', '--')}"
    snapshot = repository / "snapshots" / commit
    for folder in (snapshot, repository / "blobs", repository / "refs"):
        folder.mkdir(parents=True, exist_ok=True)
    for file in source.iterdir():
        shutil.copy(file, repository / "blobs" / (commit + file.name))
        (snapshot / file.name).symlink_to(f"../../blobs/{commit}{file.name}")
    (repository / "refs" / reference).write_text(commit)
    return snapshot
