import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from nn.layer_cases import assert_same_state, cnn, images, training_step

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim

HERE = Path(__file__).parent
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and files")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def new_run(seed):
    nn.seed(seed)
    model = cnn()
    batches = nn.Minibatches(*images(20), batch_size=4)
    return {"model": model, "opt": optim.AdamW(model.parameters()), "batches": batches, "steps": 0}


def train(run, until, decorate=lambda f: f):
    step = decorate(training_step(run["model"], run["opt"]))
    while True:
        for X, y in run["batches"]:
            step(X, y)
            run["opt"].lr *= 0.9
            run["steps"] += 1
            if run["steps"] == until:
                return run


def assert_same_run(actual, expected):
    assert actual["steps"] == expected["steps"]
    for name in "model", "opt", "batches":
        assert_same_state(actual[name].state_dict(), expected[name].state_dict())


def in_new_process(code, path):
    start = "import os, sys; from nn.test_files import *; path = sys.argv[1]\n"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [HERE.parent, HERE.parent.parent]))}
    return subprocess.run(
        [sys.executable, "-c", start + code, path], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("mode", ["eager", "numpy", "native"])
def test_a_run_resumed_in_a_new_process_equals_the_uninterrupted_one(path, mode, monkeypatch):
    monkeypatch.setenv("AUTOGRAD_MINI_BACKEND", mode)
    decorate, spelled = ((), "") if mode == "eager" else ((ag.jit,), "ag.jit")
    nn.save(train(new_run(0), 7, *decorate), path)  # in the middle of the second epoch
    process = in_new_process(f"nn.save(train(nn.load(new_run(1), path), 13, {spelled}), path)", path)
    assert process.returncode == 0, process.stderr
    assert_same_run(nn.load(new_run(2), path), train(new_run(0), 13, *decorate))


def test_version_1_files_still_load():
    model = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1), nn.Dropout())
    batches = nn.Minibatches(np.arange(6), batch_size=2)
    run = {"model": model, "opt": optim.Adam(model.parameters()), "batches": batches, "epoch": 0}
    nn.load(run, HERE / "version_1.safetensors")
    assert (run["epoch"], run["opt"].lr, model[0].weight.tolist()) == (3, 0.25, [[1.5, -2.0]])
    assert run["opt"].state_dict()["state.0.exp_avg"] == pytest.approx(np.array([[0.1, 0.2]]))
    assert model.state_dict().streams == {"2.stream": [42, 7]}
    assert len(list(batches)) == 2


def test_version_2_files_still_load():
    run = nn.load({"big": 0, "epoch": 0, "rng": nn.Generator()}, HERE / "version_2.safetensors")
    assert (run["big"], run["epoch"], run["rng"].stream.tolist()) == (-(2**100) - 1, 3, [42, 7])


@pytest.mark.parametrize(
    "n", [2**53 + 1, -(2**63), 2**64 - 1, -(2**63) - 1, 2**64 + 1, 7**9000], ids=int.bit_length
)
def test_integers_of_any_size_are_exact(path, n):
    nn.save({"rng": {"state": n}}, path)
    loaded = nn.load({"rng": {"state": 2**100}}, path)["rng"]["state"]
    assert type(loaded) is int and loaded == n
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["autograd_mini.version"] == ("1" if file.keys() else "2")


def test_the_file_is_plain_safetensors_with_a_version(path):
    model = cnn()
    with ag.no_grad():
        model[6].weight = nn.Parameter(np.arange(36.0).reshape(12, 3).T)  # not in C order
    nn.save(model, path)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["autograd_mini.version"] == "1"
        assert json.loads(file.metadata()["autograd_mini.streams"]) == {"5.stream": model[5].stream.tolist()}
    np.testing.assert_equal(safetensors.numpy.load_file(path), dict(model.state_dict()))


def test_weights_move_to_and_from_pytorch(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    X = images(4)[0]
    ours, theirs = train(new_run(0), 2)["model"].eval(), cnn(torch.nn).double().eval()
    nn.save(ours, path)
    theirs.load_state_dict(load_file(path))
    np.testing.assert_allclose(theirs(torch.tensor(X)).detach(), ours(X).numpy(), atol=1e-12)
    theirs = cnn(torch.nn).eval()
    save_file(theirs.state_dict(), path)
    nn.load(ours, path)
    np.testing.assert_allclose(theirs.double()(torch.tensor(X)).detach(), ours(X).numpy(), atol=1e-12)
    save_file(theirs.bfloat16().state_dict(), path)
    nn.load(ours, path)
    np.testing.assert_allclose(theirs.double()(torch.tensor(X)).detach(), ours(X).numpy(), atol=1e-12)


def write_raw(path, **tensors):
    """A safetensors file from each name's (dtype, shape, bytes), for dtypes that NumPy cannot write."""
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(data), len(data := data + content)],
        }
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def test_bfloat16_is_read_exactly(path):
    weight = np.array([0x3F80, 0xC049, 0x0001, 0xFF80], "<u2").tobytes()
    write_raw(path, weight=("BF16", [2, 2], weight), bias=("F32", [2], np.array([5, 6], "<f4").tobytes()))
    layer = nn.load(nn.Linear(2, 2), path)
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[1, -3.140625], [2**-133, -np.inf]], [5, 6])
    write_raw(path, weight=("F8_E4M3", [1, 1], b"8"))
    with pytest.raises(ValueError, match="F8_E4M3, which NumPy lacks"):
        nn.load(nn.Linear(1, 1, bias=False), path)


@pytest.mark.parametrize("count", [None, np.float16(7)])
def test_the_count_of_batches_may_be_missing_or_a_float(path, count):
    state = cnn().state_dict()
    del state["1.num_batches_tracked"]
    counts = {} if count is None else {"1.num_batches_tracked": np.array(count)}
    safetensors.numpy.save_file(state | counts, path)
    for loaded in nn.load(cnn(), path).state_dict(), nn.load(cnn().state_dict(), path):
        assert loaded.pop("1.num_batches_tracked") == (count or 0)
        np.testing.assert_equal(dict(loaded), dict(state))


def test_arrays_are_filled_in_place_or_not_at_all(path):
    nn.save({"a": np.arange(2.0), "b": np.ones(2)}, path)
    table = np.zeros((2, 2), np.float32)
    with pytest.raises(ValueError, match="lacks 'c'"):
        nn.load({"a": table[0], "c": 0}, path)
    with pytest.raises(ValueError, match="a shares memory"):
        nn.load({"a": table[0], "b": table[:, 0]}, path)
    assert not table.any()
    nn.load({"a": table[:, 0], "b": table[:, 1]}, path)
    assert table.tolist() == [[0, 1], [1, 1]]
    assert nn.load({"a": np.broadcast_to(0.0, 2)}, path)["a"].tolist() == [0, 1]  # read-only, so replaced


def test_dicts_nest_hold_values_and_may_be_loaded_in_part(path):
    model, w = cnn(), Tensor([0.0], requires_grad=True)
    values = {"best": 0.5, "w": nn.Parameter([2.0]), "rows": np.arange(6)[::-2]}
    nn.save({"model": model.state_dict(), "more": values, "unwanted": cnn()}, path)
    loaded = nn.load({"model": cnn(), "more": {"best": 0, "w": w, "rows": np.zeros(3, int)}}, path)
    assert_same_state(loaded["model"].state_dict(), model.state_dict())
    assert_same_state(nn.load({"model": cnn().state_dict()}, path)["model"], model.state_dict())
    assert (loaded["more"]["best"], w.tolist(), loaded["more"]["rows"].tolist()) == (0.5, [2], [5, 3, 1])


def rewritten(path, arrays=(), metadata=()):
    safetensors.numpy.save_file({**safetensors.numpy.load_file(path), **dict(arrays)}, path, dict(metadata))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, 0), "truncated"),
        (lambda path: os.truncate(path, 100), "truncated"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "truncated"),
        (lambda path: path.write_bytes(b"PK\x03\x04 as torch.save writes"), "not a safetensors file"),
        (lambda path: path.unlink(), "No such file.*run.safetensors"),
        (lambda path: rewritten(path, metadata={"autograd_mini.version": "3"}), "format version '3'"),
        (lambda path: rewritten(path, metadata={"autograd_mini.integers": '{"steps": "z"}'}), "damaged"),
        (lambda path: rewritten(path, metadata={"autograd_mini.streams": "{"}), "damaged"),
        (lambda path: rewritten(path, metadata={"autograd_mini.streams": "[]"}), "damaged"),
        (
            lambda path: rewritten(path, {"model.6.bias": np.ones(4)}),
            r"model from .* 6.bias has shape \(4,\)",
        ),
        (
            lambda path: rewritten(path, {"opt.state.9.step": np.ones(())}),
            "opt from .* unexpected 'state.9.step'",
        ),
        (lambda path: rewritten(path, {"steps": np.ones(2)}), "steps has shape"),
        (lambda path: nn.save(cnn(), path), "lacks '0.weight'"),
    ],
)
def test_a_bad_file_names_the_cause_and_changes_nothing(path, damage, message):
    nn.save(train(new_run(0), 3), path)
    damage(path)
    run, untouched = train(new_run(1), 1), train(new_run(1), 1)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        nn.load(run, path)
    assert_same_run(train(run, 2), train(untouched, 2))


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        ("model.safetensors", "the first argument is a str"),
        ({"run": {"notes": "text"}}, "run.notes is a str"),
        ({"rows": np.array([2**70 + 1])}, "rows holds Python objects"),
        ({"a.b": 1, "a": {"b": 2}}, "'a.b' is taken"),
        ({"__metadata__": 1}, "is taken"),
    ],
)
def test_what_cannot_be_saved_is_refused(path, obj, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.save(obj, path)
    assert not path.exists()


def test_a_full_disk_leaves_the_previous_file_and_no_litter(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    nn.save(cnn(), path)
    previous = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left.*run.safetensors'"):
        nn.save(cnn(), path)
    assert path.read_bytes() == previous
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_a_kill_in_the_middle_of_writing_leaves_the_previous_file(path):
    nn.save(cnn(), path)
    previous = path.read_bytes()
    process = in_new_process(
        "import resource; model = cnn(); sys.dont_write_bytecode = True\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))\n"
        "nn.save(model, path)",
        path,
    )
    assert process.returncode == -signal.SIGXFSZ, process.stderr
    assert sorted(file.stat().st_size for file in path.parent.iterdir()) == [500, len(previous)]
    assert path.read_bytes() == previous


@posix_only
def test_saving_follows_links_keeps_permissions_and_replaces_only_files(path):
    link, pipe = path.with_name("latest"), path.with_name("pipe")
    path.touch(0o600)
    link.symlink_to(path)
    nn.save({"epoch": 2}, link)
    assert link.is_symlink()
    assert (nn.load({"epoch": 0}, path), path.stat().st_mode & 0o777) == ({"epoch": 2}, 0o600)
    os.mkfifo(pipe)
    with pytest.raises(ValueError, match="not a regular file"):
        nn.save({"epoch": 2}, pipe)
