"""Runs in the Python that has cerebras.pytorch:

load OUTPUT FILE... | copy FILE COPY | save FOLDER
update OUTPUT FILE | resume OUTPUT FILE GRADIENTS
"""

import pickle
import sys
from pathlib import Path
from unittest.mock import MagicMock

# Its compiler, which needs another build of PyTorch, has no part in reading or writing a file.
sys.modules["cerebras.pytorch.lib.cerebras_pytorch_lib"] = MagicMock()

import cerebras.pytorch as cstorch  # noqa: E402
import dill  # noqa: E402
import h5py  # noqa: E402
import torch  # noqa: E402
from cerebras.pytorch.storage import serializers  # noqa: E402
from safetensors.torch import save_file  # noqa: E402


def plain(value):
    if isinstance(value, torch.Tensor):
        elements = (value * 1 if value.dtype != torch.bool else value | False).flatten()
        return (str(value.dtype), list(value.shape), elements.view(torch.uint8).numpy().tobytes())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def save(folder):
    ramp = torch.arange(300_000.0).reshape(600, 500)
    cstorch.save({"ramp": ramp, "half": ramp[:3].bfloat16()}, folder / "source.mdl")
    (folder / "raw").write_bytes(ramp.numpy().tobytes())
    tree = cstorch.load(folder / "source.mdl")
    cstorch.save(tree, folder / "copied.mdl")
    tree["raw"] = serializers.DeferredFileTensor(folder / "raw", ramp.shape, ramp.dtype)
    tree["raw"]._filepath = str(folder / "raw")  # As a Path, Cerebras cannot put it into JSON.
    save_file({"first": ramp[:2].clone(), "ramp": ramp}, folder / "weights.safetensors")
    tree["safe"] = serializers.DeferredSafeTensor(str(folder / "weights.safetensors"), "ramp")
    with serializers.use_external_link(True):
        cstorch.save(tree, folder / "linked.mdl")


def save_old_kinds(folder):
    """No release at hand writes these, so they are made as the old loaders describe them."""
    ramp = {"filepath": str(folder / "raw"), "shape": [600, 500]}
    leaves = {
        "constant": {"is_constructible": True, "shape": [2, 3], "fill_value": 1.5},
        "file": ramp | {"dtype": dill.dumps(torch.float32).hex()},
        "alias": {"__H5_TYPE__": "DeferredH5Tensor", "key": "plain", "link_to_self": True},
        "text": {"is_string": True, "string_val": "é"},
        "nothing": {"is_none": True},
    }
    spec = torch.utils._pytree.tree_structure(
        dict.fromkeys([*leaves, "plain", "outside", "count"], 0)
    )
    with h5py.File(folder / "old.mdl", "w") as file:
        file.attrs["__spec__"] = dill.dumps(spec).hex()
        for key, attributes in leaves.items():
            file.create_dataset(key, dtype="f").attrs.update(attributes)
        file["plain"] = torch.arange(3).numpy()
        file.create_dataset("outside", (500,), "f", external=[("raw", 2000, 2000)])
        file.create_dataset("count", data=7).attrs["is_scalar"] = True


def optimizer_for(groups, tree):
    """AdamW under a warm-up and a cosine, as the tests configure them, with the state of `tree`."""
    optimizer = cstorch.optim.AdamW([{"params": group} for group in groups])
    curves = cstorch.optim.lr_scheduler
    phases = [
        curves.LinearLR(optimizer, 0.0, 0.01, 2),
        curves.CosineDecayLR(optimizer, 0.01, 0.001, 8),
    ]
    schedule = curves.SequentialLR(optimizer, phases, [2])
    optimizer.load_state_dict(tree["optimizer"])
    schedule.load_state_dict(tree["schedulers"][0])
    return optimizer, schedule


def update_one_layer(file):
    tree = cstorch.load(file)
    weights = [torch.nn.Parameter(tree["model"][name] * 1) for name in ("fc.weight", "fc.bias")]
    optimizer, _ = optimizer_for([[one] for one in weights], tree)
    torch.nn.functional.linear(torch.arange(1.0, 5), *weights).square().sum().backward()
    for one, name in zip(weights, ("fc.weight_mask", "fc.bias_mask"), strict=True):
        one.grad *= tree["model"][name]
    optimizer.step()
    return [one.tolist() for one in weights]


def resume(file, gradients):
    """Updates a Llama once, in Model Zoo's two groups. Returns the weights and the next rate."""
    tree = cstorch.load(file)
    names = [
        name for name in tree["model"] if name.endswith("weight") and "decoder.norm" not in name
    ]
    weights = {name: torch.nn.Parameter(tree["model"][name] * 1) for name in names}
    optimizer, schedule = optimizer_for([list(weights.values()), []], tree)
    for name, gradient in pickle.loads(Path(gradients).read_bytes()).items():
        weights[name].grad = torch.tensor(gradient)
    optimizer.step()
    schedule.step()
    return {name: one.tolist() for name, one in weights.items()}, float(
        optimizer.param_groups[0]["lr"]
    )


if sys.argv[1] in ("update", "resume"):
    cstorch.backend("CPU", artifact_dir=str(Path(sys.argv[2]).parent / "artifacts"))
    act = update_one_layer if sys.argv[1] == "update" else resume
    Path(sys.argv[2]).write_bytes(pickle.dumps(act(*sys.argv[3:])))
elif sys.argv[1] == "load":
    Path(sys.argv[2]).write_bytes(pickle.dumps([plain(cstorch.load(one)) for one in sys.argv[3:]]))
elif sys.argv[1] == "copy":
    cstorch.save(cstorch.load(sys.argv[2]), sys.argv[3])
else:
    save(Path(sys.argv[2]))
    save_old_kinds(Path(sys.argv[2]))
