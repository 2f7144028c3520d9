import json
import re
import shlex
from pathlib import Path

import pyarrow.parquet
import pytest
from installed import shell
from program import BUILD, REPOSITORY, events, execute, program_in


def test_l2_it_trains_from_any_folder_with_the_files_of_its_own_prefix(prefix, workspace):
    (workspace / "linked").symlink_to(program_in(prefix))
    flags = "--run.steps=3 --run.dir=run --log.level=debug"
    result = shell(f"LD_DEBUG=files ./linked {flags}", cwd=workspace)
    assert events(workspace / "run", "done")[0]["reason"] == "finished"
    loaded = re.findall(r"loaded (.+)", (workspace / "run/train.log").read_text())
    assert {Path(file).parent for file in loaded} == {prefix / "lib/trainer/plugins"}
    assert f"{prefix}/" in result.stderr and f"{BUILD}/" not in result.stderr


def test_it_reads_parquet_with_the_module_of_its_own_prefix(prefix, workspace):
    pyarrow.parquet.write_table(pyarrow.table({"text": ["some words"]}), workspace / "a.parquet")
    command = "LD_DEBUG=files trainer data tokenize a.parquet --tokenizer=bytes --out=tokens"
    loaded = shell(command, cwd=workspace).stderr
    assert "libtrainer_columnar.so" in loaded and f"{BUILD}/" not in loaded
    assert b"some words" in (workspace / "tokens/000000.tokens").read_bytes()


@pytest.mark.parametrize("is_installed", [True, False])
def test_no_library_is_looked_for_in_the_working_directory(prefix, workspace, is_installed):
    program = shlex.quote(str(program_in(prefix if is_installed else BUILD)))
    tried = shell(f"LD_DEBUG=libs {program} config", cwd=workspace).stderr
    assert set(re.findall("trying file=(.)", tried)) == {"/"}


def test_each_header_finds_those_that_it_includes(prefix):
    headers = list((prefix / "include").rglob("*.h"))
    included = {name for file in headers for name in re.findall("<(trainer/.+)>", file.read_text())}
    assert included and included <= {str(file.relative_to(prefix / "include")) for file in headers}


def test_the_version_names_libtorch_and_each_plugin(prefix, workspace):
    versions = json.loads(execute("trainer", "--version", "--json", cwd=workspace).stdout)
    assert re.fullmatch(r"2\.\d+\.\d+", versions["libtorch"])
    files = sorted((prefix / "lib/trainer/plugins").iterdir())
    assert versions["plugins"] == [{"file": str(f), "version": versions["trainer"]} for f in files]
    lines = execute("trainer", "--version", cwd=workspace).stdout.splitlines()
    assert lines[0] == f"trainer {versions['trainer']}"
    assert f"LibTorch {versions['libtorch']}" in lines


def test_the_option_reference_is_up_to_date(prefix, workspace):
    if (prefix / "lib/trainer/plugins/cuda.so").exists():
        pytest.skip("the page is that of the cpu flavour")
    cuda = f"--plugin={BUILD}/tests/lib/options"
    page = execute("trainer", "plugins", "--markdown", cuda, cwd=workspace).stdout
    assert page == (REPOSITORY / "docs/reference/options.md").read_text(), "run ./dev options"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("c", ["chat", "check", "ckpt", "config"]),
        ("chat run --sy", ["--system="]),
        ("ckpt v", ["verify"]),
        ("ckpt convert a b --la", ["--layout="]),
        ("--opt", ["--optimizer."]),
        ("job.toml --run.ste", ["--run.steps=", "--run.steps_per_epoch="]),
        ("--ckpt=m", ["mdl", "mdl-emergency", "multitier"]),
        ("--optimizer.name=sgd --optimizer.mom", ["--optimizer.momentum="]),
        ("--optimizer.mom", []),
        ("--precision.dtype=f", ["fp16", "fp32"]),
        ("--transform.lora.ra", ["--transform.lora.rank="]),
        ("plugins new s", ["scheduler"]),
        ("eval ", []),
        ("--data.train=$(touch${IFS}x)", []),
    ],
)
def test_bash_completes(prefix, workspace, typed, offered):
    script = f"""
        source {shlex.quote(str(prefix / "share/bash-completion/completions/trainer"))}
        compopt() {{ :; }}
        COMP_WORDBREAKS=' =' COMP_LINE={shlex.quote("trainer " + typed)}
        COMP_POINT=${{#COMP_LINE}}
        _trainer trainer
        echo "${{COMPREPLY[@]}}"
    """
    assert shell(script, cwd=workspace).stdout.split() == offered
    assert not list(workspace.iterdir())
