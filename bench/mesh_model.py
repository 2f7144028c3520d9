"""Calculates a worker's memory and traffic on a mesh, and prints the manual's table."""

from dataclasses import dataclass

from presets import Preset

AXES = ["data", "fsdp", "tensor", "context", "pipeline"]


@dataclass(frozen=True)
class Job:
    """`model.rows` is the rows of a step. The stages of a pipeline are taken to be equal."""

    model: Preset
    micro_rows: int
    data: int = 1
    fsdp: int = 1
    tensor: int = 1
    context: int = 1
    pipeline: int = 1
    number_bytes: int = 2
    recompute: bool = True
    tied: bool = False

    @property
    def workers(self) -> int:
        return self.data * self.fsdp * self.tensor * self.context * self.pipeline

    @property
    def layers(self) -> float:
        return self.model.layers / self.pipeline

    @property
    def layer_weights(self) -> float:
        model = self.model
        attention = 2 * (model.heads + model.kv_heads) * model.head_dim
        return model.width * (attention + (3 if model.llama else 2) * model.mlp_width) / self.tensor

    @property
    def table_weights(self) -> float:
        return self.model.vocabulary * self.model.width / self.tensor

    @property
    def kept_weights(self) -> float:
        tables = 1 if self.tied or self.pipeline > 1 else 2
        return (self.layers * self.layer_weights + tables * self.table_weights) / self.fsdp

    @property
    def passes(self) -> int:
        return self.model.rows // (self.data * self.fsdp * self.micro_rows)

    @property
    def pass_tokens(self) -> float:
        return self.micro_rows * self.model.tokens / self.context

    def state_bytes(self) -> float:
        """Weights, gradients and AdamW's moments, with what is gathered or cast for products."""
        if self.fsdp == 1:
            return (16 + self.number_bytes) * self.kept_weights
        return 16 * (self.kept_weights + max(self.layer_weights, self.table_weights))

    def activation_bytes(self) -> float:
        """With recomputation: each layer's inputs, and all of one layer twice."""
        model = self.model
        keys = 2 * model.kv_heads * model.head_dim * self.context
        inner = (2 * model.heads * model.head_dim + keys + 3 * model.mlp_width) / self.tensor
        inputs = model.width * (4 + self.number_bytes)
        one_layer = 2 * inputs + inner * self.number_bytes
        in_flight = min(self.pipeline, self.passes)
        return self.pass_tokens * (in_flight * self.layers * inputs + 2 * one_layer)

    def sent_bytes(self) -> dict[str, float]:
        """In a step, by the first stage or a middle one, with collectives that run as rings."""

        def others(workers: int) -> float:
            return (workers - 1) / workers

        forwards = 2 if self.recompute else 1
        size, tokens, width = self.number_bytes, self.passes * self.pass_tokens, self.model.width
        tables = 1 if self.pipeline > 1 else 2
        # Two gathers and one sum, but the head is gathered once, and a table that is looked up
        # travels in fp32.
        gathered = self.layers * self.layer_weights * (2 * size + 4) + self.table_weights * (
            12 + (tables - 1) * ((4 if self.tied else size) + 4)
        )
        summed = self.layers * 2 * (forwards + 1) * size + 4 + (tables - 1) * size
        keys = 2 * self.model.kv_heads * self.model.head_dim / self.tensor
        handed_on = min(2, self.pipeline - 1) * tokens * width * (4 + size)
        tie = 4 * self.table_weights / self.fsdp if self.tied and self.pipeline > 1 else 0
        return {
            "data": 2 * others(self.data * self.context) * 4 * self.kept_weights,
            "fsdp": others(self.fsdp) * self.passes * gathered,
            "tensor": 2 * others(self.tensor) * tokens * width * summed,
            "context": (self.context - 1) * self.layers * (forwards + 1) * tokens * keys * size,
            "pipeline": handed_on + tie,
        }


def llama_8b(rows: int, tokens: int = 8192) -> Preset:
    return Preset(True, 32, 4096, 32, 8, 14336, 128256, rows, tokens, timed_steps=0)


def llama_70b(rows: int, tokens: int = 8192) -> Preset:
    return Preset(True, 80, 8192, 64, 8, 28672, 128256, rows, tokens, timed_steps=0)


JOBS = [
    ("8B", Job(llama_8b(16), 2, fsdp=8)),
    ("8B", Job(llama_8b(128), 2, data=8, fsdp=8)),
    ("8B", Job(llama_8b(8, 131072), 1, fsdp=8, context=8)),
    ("8B", Job(llama_8b(512), 2, data=32, fsdp=8)),
    ("8B", Job(llama_8b(1024), 1, data=128, fsdp=8)),
    ("70B", Job(llama_70b(16), 1, fsdp=8)),
    ("70B", Job(llama_70b(64), 1, fsdp=64)),
    ("70B", Job(llama_70b(128), 1, tensor=8, pipeline=8)),
    ("70B", Job(llama_70b(256), 1, data=4, fsdp=64)),
    ("70B", Job(llama_70b(512), 1, data=4, tensor=8, pipeline=8)),
    ("70B", Job(llama_70b(1024), 1, data=16, fsdp=64)),
    ("70B", Job(llama_70b(1024), 1, data=16, tensor=8, pipeline=8)),
]


def main() -> None:
    columns = ["Model", "GPUs", "Mesh", "Sequences × tokens", "Micro-batch", "State", "Activations"]
    columns += [f"Sent: {axis}" for axis in AXES]
    print("|", " | ".join(columns), "|")
    print("|" + "---|" * len(columns))
    for name, job in JOBS:
        sizes = [job.state_bytes(), job.activation_bytes(), *job.sent_bytes().values()]
        cells = [
            name,
            f"{job.workers:,}",
            ", ".join(f"{axis} {getattr(job, axis)}" for axis in AXES if getattr(job, axis) > 1),
            f"{job.model.rows:,} × {job.model.tokens:,}",
            str(job.micro_rows),
            *(f"{size / 1e9:,.0f}" if size else "" for size in sizes),
        ]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
