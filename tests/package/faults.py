"""Mistakes to plant in the generated plugins: a name, the check that must find it, and the edit.

A plugin is built once with all of its kind's, and the variable FAULT switches one on.
"""

PRELUDE = """
#include <cstdlib>
#include <string_view>
static bool fault(std::string_view name) { return name == std::getenv("FAULT"); }
"""

FAULTS = {
    "scheduler": [
        ("default", "declares sound options", "(100)", '(fault("default") ? 0 : 100)'),
        (
            "crash",
            "takes or refuses extreme values",
            '"hold_steps")) {}',
            '"hold_steps")) { if (fault("crash") && hold_ > 1e9) std::abort(); }',
        ),
        (
            "negative",
            "gives finite learning rates of at least 0",
            "    return base *",
            '    if (fault("negative")) return base * (1000 - applied) / 1000;\n    return base *',
        ),
        (
            "counter",
            "depends on the position alone",
            "    return base * std",
            '    static int calls; if (fault("counter")) applied = calls++;\n    return base * std',
        ),
    ],
    "optimizer": [
        (
            "private",
            "resumes bit for bit",
            "      average->lerp_",
            '      static int calls; if (fault("private") && calls++ == 0) average->zero_();\n'
            "      average->lerp_",
        ),
        (
            "multiplier",
            "is unchanged by a loss scale",
            ".mul(update.gradient_multiplier)",
            '.mul(fault("multiplier") ? update.count.gt(0).mul(1e-3) : update.gradient_multiplier)',
        ),
        (
            "shards",
            "gives the same on two workers",
            "lerp_(gradient,",
            'lerp_(fault("shards") ? gradient.div(gradient.norm().add(1e-3)) : gradient,',
        ),
        (
            "uphill",
            "lowers the loss",
            "average->mul(update.learning_rate))",
            'average->mul(update.learning_rate), fault("uphill") ? -1 : 1)',
        ),
    ],
    "transform": [
        ("restart", "resumes bit for bit", "(!restored)", '(!restored || fault("restart"))'),
    ],
    "backend": [
        (
            "tail",
            "matches the reference in squared norms",
            "tensor.numel())",
            'tensor.numel() / (fault("tail") ? 8 : 1) * (fault("tail") ? 8 : 1))',
        ),
    ],
    "model": [
        (
            "detached",
            "has the gradients of its loss",
            "inputs[0].to(pass.dtype)",
            '(fault("detached") ? inputs[0].detach() + inputs[0] * 0 : inputs[0]).to(pass.dtype)',
        ),
        (
            "mean",
            "is unchanged by micro-batches",
            "{embed(pass)}",
            '{fault("mean") ? embed(pass).div(pass.batch->tokens.size(0)) : embed(pass)}',
        ),
    ],
    "data": [
        (
            "unwritten",
            "fills its sequences with valid values",
            "      row.weights[place] = 1;",
            '      if (!fault("unwritten") || place > 0) row.weights[place] = 1;',
        ),
        (
            "generator",
            "each sequence depends only on its number",
            "derive(key_, number)",
            'derive(key_, fault("generator") ? std::rand() : number)',
        ),
    ],
    "checkpointer": [
        (
            "crc",
            "notices damage",
            "sdk::without_crc(bytes, file.native())",
            'fault("crc") ? std::string_view(bytes).substr(0, bytes.size() - 4)'
            " : sdk::without_crc(bytes, file.native())",
        ),
        (
            "type",
            "reads back every type",
            "name_of(array.dtype)",
            'name_of(fault("type") && array.dtype == DType::bfloat16 ? DType::float16'
            " : array.dtype)",
        ),
        (
            "in_place",
            "survives a failure at each call",
            "    if (team.leads()) {",
            '    if (fault("in_place")) sdk::remove_tree(path.parent_path() / "step-1");\n'
            "    if (team.leads()) {",
        ),
        (
            "rank",
            "gives the same on two workers",
            "rank < workers;",
            'rank < workers && !fault("rank");',
        ),
    ],
}


def plant(kind, source):
    for _, _, old, new in FAULTS[kind]:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return PRELUDE + "#include <ATen/TensorOperators.h>\n" * (kind == "model") + source
