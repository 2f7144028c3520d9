"""From equal weights and rows, the program trains as `transformers` does under PyTorch's AdamW."""

import pytest
import torch
import transformers
from mdl_files import WITNESS
from program import events, json_from, trainer

STEPS, ROWS, TOKENS = 10, 3, 41
LAYERS, WIDTH, HEADS, MLP_WIDTH, VOCABULARY = 2, 48, 6, 70, 256
RATE, BETAS, EPS, DECAY, CLIP = 0.01, (0.9, 0.95), 1e-6, 0.1, 1.0
LLAMA_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": MLP_WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
}
OUR_LAYERS_IN_GPT2 = {
    "wte": ["embed_tokens"],
    "wpe": ["embed_positions"],
    "ln_f": ["norm"],
    "ln_1": ["input_layernorm"],
    "ln_2": ["post_attention_layernorm"],
    "attn.c_attn": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attn.c_proj": ["self_attn.o_proj"],
    "mlp.c_fc": ["mlp.up_proj"],
    "mlp.c_proj": ["mlp.down_proj"],
}


class Family:
    @staticmethod
    def rate_scale(_name):
        return 1


class Llama(Family):
    options = ("--model.arch=llama", "--model.kv_heads=2", "--model.tie_embeddings=false")

    def __init__(self):
        self.model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA_SIZES))

    @staticmethod
    def convert(name, shape, ours):
        """Their tensor of this name and shape, from ours."""
        return ours(name.removeprefix("model.")).view(shape)


class Qwen3(Llama):
    """Its heads are wider than their share of the stream, and have norms."""

    options = (*Llama.options, "--model.qk_norm=true", "--model.head_dim=12")

    def __init__(self):
        self.model = transformers.Qwen3ForCausalLM(
            transformers.Qwen3Config(**LLAMA_SIZES, head_dim=12)
        )


class Llama3(Llama):
    """Of its four frequencies one stays, one is blended, and two are divided."""

    options = (
        *Llama.options,
        "--model.rope_theta=200",
        "--model.rope_scaling.type=llama3",
        "--model.rope_scaling.factor=8",
        "--model.rope_scaling.low_freq_factor=1.5",
        "--model.rope_scaling.high_freq_factor=4",
        "--model.rope_scaling.original_max_positions=60",
    )

    def __init__(self):
        rope = {"rope_type": "llama3", "rope_theta": 200.0, "factor": 8.0}
        rope |= {"low_freq_factor": 1.5, "high_freq_factor": 4.0}
        rope |= {"original_max_position_embeddings": 60}
        self.model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**LLAMA_SIZES, rope_parameters=rope)
        )


class StretchedMistral(Llama):
    """A row just fills its window."""

    options = (
        *Llama.options,
        f"--model.sliding_window={TOKENS}",
        "--model.rope_scaling.type=linear",
        "--model.rope_scaling.factor=2.5",
    )

    def __init__(self):
        rope = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 2.5}
        self.model = transformers.MistralForCausalLM(
            transformers.MistralConfig(**LLAMA_SIZES, sliding_window=TOKENS, rope_parameters=rope)
        )


class MupLlama(Llama):
    """Granite is Llama with multipliers where muP has them."""

    options = (
        *Llama.options,
        f"--model.mup.base_width={WIDTH // 4}",
        f"--model.mup.base_mlp_width={MLP_WIDTH // 2}",
        "--model.mup.embeddings_scale=3",
        "--model.mup.output_logits_alpha=2",
        "--model.mup.attention_logits_alpha=5",
    )

    def __init__(self):
        self.model = transformers.GraniteForCausalLM(
            transformers.GraniteConfig(
                **LLAMA_SIZES,
                embedding_multiplier=3.0,
                logits_scaling=4 / 2,
                attention_multiplier=5 / (WIDTH // HEADS),
            )
        )

    @staticmethod
    def rate_scale(name):
        return 1 / 2 if "down_proj" in name else 1 / 4 if "_proj" in name else 1


class Gpt2(Family):
    options = ("--model.arch=gpt2",)

    def __init__(self):
        self.model = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(
                vocab_size=VOCABULARY,
                n_positions=64,
                n_embd=WIDTH,
                n_inner=MLP_WIDTH,
                n_layer=LAYERS,
                n_head=HEADS,
                bos_token_id=0,
                eos_token_id=0,
            )
        ).eval()  # Turns its dropout off.

    @staticmethod
    def convert(name, shape, ours):
        _, *path, kind = name.split(".")
        prefix, layer = (f"layers.{path[1]}.", path[2:]) if path[0] == "h" else ("", path)
        parts = OUR_LAYERS_IN_GPT2[".".join(layer)]
        joined = torch.cat([ours(f"{prefix}{part}.{kind}") for part in parts])
        is_transposed = len(shape) == 2 and prefix
        return joined.view(shape[1], shape[0]).T if is_transposed else joined.view(shape)


class Witnessed:
    """A run of the program, and the tensors that witness.cpp wrote during it."""

    def __init__(self, folder, options):
        self.folder = folder
        trainer(
            WITNESS,
            f"--transform.witness.dir={folder}/steps",
            f"--run.dir={folder}/run",
            f"--run.steps={STEPS}",
            f"--data.train={__file__}",
            f"--data.batch_size={ROWS}",
            f"--data.sequence_length={TOKENS}",
            f"--model.layers={LAYERS}",
            f"--model.width={WIDTH}",
            f"--model.heads={HEADS}",
            f"--model.mlp_width={MLP_WIDTH}",
            "--model.init_std=0.1",
            "--scheduler.name=constant",
            f"--optimizer.lr={RATE}",
            f"--optimizer.betas={list(BETAS)}",
            f"--optimizer.eps={EPS}",
            f"--optimizer.weight_decay={DECAY}",
            f"--optimizer.clip_norm={CLIP}",
            *options,
        )
        self.steps = events(folder / "run", "step")

    def generate(self, step, prompt, *flags):
        """The new ids, from the weights that this step began with."""
        settings = [f"--prompt={prompt}", "--ignore-end", "--precision.dtype=fp32", *flags]
        return json_from("generate", f"{self.folder}/run@{step - 1}", WITNESS, *settings)["ids"]

    def read(self, step, name, dtype=torch.float32):
        file = self.folder / "steps" / str(step) / name
        return torch.frombuffer(bytearray(file.read_bytes()), dtype=dtype)

    def paired(self, theirs, step, what):
        """Each of their parameters, with our weight or gradient in its layout."""

        def ours(name):
            return self.read(step, f"{what}:{name}")

        for name, parameter in theirs.model.named_parameters():
            yield parameter, theirs.convert(name, parameter.shape, ours)

    def give_weights(self, theirs, step):
        for parameter, weight in self.paired(theirs, step, "weight"):
            parameter.data.copy_(weight)

    def differentiate(self, theirs, step):
        """Their logits and loss on this step's rows; leaves their gradients."""
        theirs.model.zero_grad()
        logits = theirs.model(self.read(step, "tokens", torch.int64).view(ROWS, TOKENS)).logits
        targets = self.read(step, "targets", torch.int64)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets)
        loss.backward()
        return logits.flatten(), loss.item()


def relative_error(ours, theirs):
    return ((ours - theirs).abs().max() / theirs.abs().max()).item()


FP32_ON_CPU = ("cpu", "fp32", 2e-5)
SETTINGS = [FP32_ON_CPU, ("reference", "fp32", 2e-5), ("cpu", "bf16", 5e-2)]


@pytest.mark.parametrize(
    ("family", "backend", "dtype", "tolerance"),
    [(family, *setting) for family in (Gpt2, Llama, Qwen3, MupLlama) for setting in SETTINGS]
    + [(family, *FP32_ON_CPU) for family in (Llama3, StretchedMistral)],
)
def test_logits_gradients_and_ten_losses(tmp_path, family, backend, dtype, tolerance):
    theirs = family()
    run = Witnessed(
        tmp_path,
        [*family.options, "--ckpt=none", f"--backend={backend}", f"--precision.dtype={dtype}"],
    )
    parameters = list(theirs.model.parameters())
    (start,) = events(tmp_path / "run", "start")
    assert start["parameters"] == sum(parameter.numel() for parameter in parameters)

    for step in range(STEPS, 0, -1):
        run.give_weights(theirs, step)
        logits, _ = run.differentiate(theirs, step)
        norm = torch.nn.utils.get_total_norm([one.grad for one in parameters]).item()
        assert run.steps[step - 1]["grad_norm"] == pytest.approx(norm, rel=tolerance * 2)
        # By the last step, norms and biases have left their uniform first values.
        if step not in (STEPS, 1):
            continue
        assert relative_error(run.read(step, "logits"), logits) < tolerance
        for parameter, gradient in run.paired(theirs, step, "gradient"):
            assert relative_error(gradient, parameter.grad) < tolerance

    groups = [
        {
            "params": [one],
            "lr": RATE * theirs.rate_scale(name),
            "weight_decay": DECAY * (one.dim() == 2),
        }
        for name, one in theirs.model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, RATE, BETAS, EPS)
    assert len(run.steps) == STEPS
    for event in run.steps:
        _, loss = run.differentiate(theirs, event["step"])
        norm = torch.nn.utils.clip_grad_norm_(parameters, CLIP).item()
        optimizer.step()
        assert event["loss"] == pytest.approx(loss, rel=tolerance / 5)
        # In bf16 the weights drift apart, and a sharp gradient differs by far more than they do.
        if dtype == "fp32":
            assert event["grad_norm"] == pytest.approx(norm, rel=tolerance * 2)
    assert max(event["grad_norm"] for event in run.steps) > CLIP


@pytest.mark.parametrize("family", [Gpt2, Qwen3])
def test_generated_tokens_are_those_that_transformers_allows(tmp_path, family):
    theirs = family()
    # Barely trained and with large weights, so that every token of a text matters.
    options = [
        "--run.steps=2",
        "--checkpoint.every=1",
        "--model.init_std=0.5",
        "--optimizer.lr=1e-6",
    ]
    run = Witnessed(tmp_path, [*family.options, *options])
    run.give_weights(theirs, 2)

    def each_with_their_logits(*flags):
        seen = list(b"def ")
        for token in run.generate(2, "def ", *flags):
            with torch.no_grad():
                yield token, theirs.model(torch.tensor([seen]), use_cache=False).logits[:, -1]
            seen.append(token)
            if len(seen) > TOKENS:
                seen = seen[TOKENS // 4 - TOKENS :]

    greedy = list(each_with_their_logits("--tokens=70", "--temperature=0"))
    assert [token for token, _ in greedy] == [logits.argmax().item() for _, logits in greedy]
    assert len({token for token, _ in greedy}) > 5

    warp = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(1.5),
            transformers.TopKLogitsWarper(6),
            transformers.TopPLogitsWarper(0.7),
        ]
    )
    rarest_drawn, chances = 0, []
    flags = ["--tokens=400", "--temperature=1.5", "--top-k=6", "--top-p=0.7"]
    for token, logits in each_with_their_logits(*flags):
        shares = warp(None, logits)[0].softmax(0)
        assert shares[token] > 0
        chances.append(shares[shares > 0].min().item())
        rarest_drawn += shares[token].item() == chances[-1]
    deviation = sum(chance * (1 - chance) for chance in chances) ** 0.5
    assert rarest_drawn == pytest.approx(sum(chances), abs=4 * deviation)
