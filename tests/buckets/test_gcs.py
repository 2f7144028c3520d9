"""Google Cloud Storage, on an emulator. With its address set, no credentials are looked up."""

import shutil

from driver import Run
from gcp_storage_emulator.server import create_server
from program import json_from
from seaweed import free_ports


def test_a_run_that_loses_its_disk_resumes(workspace, monkeypatch, straight):
    (port,) = free_ports(1)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    for name in ("GCE_METADATA_ROOT", "GCE_METADATA_HOST"):
        monkeypatch.setenv(name, f"127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(workspace / "cache"))
    emulator = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    emulator.start()
    try:
        job = {"checkpoint.dir": "gs://bucket/run", "checkpoint.every": 10, "checkpoint.keep": 2}
        run = Run(workspace, options=job)
        run.train({"run.steps": 10})
        shutil.rmtree(run.dir)
        run.train()
        assert run.last("restore")["step"] == 10 and run.digest() == straight.digest()
        assert [one["step"] for one in json_from("ckpt", "ls", "gs://bucket/run")] == [20, 30]
    finally:
        emulator.stop()
