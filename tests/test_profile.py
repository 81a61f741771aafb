import csv
import io
import json

import pytest
import torch

import cnncalc
from cnncalc.measured.timing import Timing, median_interval
from cnncalc.runtime import bench, profiling, sampling
from cnncalc.runtime.conditioning import condition
from cnncalc.runtime.device import Cpu
from cnncalc.runtime.passes import Pass, Workload
from cnncalc.runtime.subject import Subject
from cnncalc.torch_state import flag

NET = {
    "name": "tiny",
    "input": "3x16x16",
    "layers": [
        {"conv": {"out": 8, "kernel": 3, "padding": 1, "norm": "batch", "act": "relu", "name": "stem"}},
        {"basic": {"out": 16, "stride": 2, "name": "block"}},
        "global_avg_pool",
        {"linear": {"out": 10, "name": "head"}},
    ],
}
QUICK = ("--device", "cpu", "--max-time", "0.02")


@pytest.fixture(autouse=True)
def known_ceilings(request, monkeypatch):
    """Measuring them takes longer than timing the tiny network does."""
    if "real_ceilings" not in request.node.name:
        monkeypatch.setattr(profiling, "measure_flops_per_s", lambda device, precision: 1e12)
        monkeypatch.setattr(profiling, "measure_bytes_per_s", lambda device: 1e11)


@pytest.fixture
def net(folder):
    (folder / "net.json").write_text(json.dumps(NET))
    return "net.json"


def profile(model=NET, **options):
    return cnncalc.profile(model, "cpu", **{"precision": "fp32", "max_time": 0.02} | options)


def torch_state():
    backends = torch.backends
    owners = backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
    flags = backends.cudnn.benchmark, backends.cudnn.enabled, torch.is_grad_enabled(), torch.get_num_threads()
    return [owner.fp32_precision for owner in owners], flags, torch.get_rng_state().tolist()


def test_rows_and_their_figures_with_real_ceilings():
    result = profile(precision="fp32,fp16", batch=[1, 2]).to_dict()
    assert [(row["batch"], row["precision"]) for row in result["results"]] == [
        (1, "fp32"), (1, "fp16"), (2, "fp32"), (2, "fp16"),
    ]  # fmt: skip
    plain, half = result["results"][2:]
    macs = 2 * (16 * 16 * 8 * 27 + 8 * 8 * 16 * (72 + 144 + 8) + 160)
    for row in plain, half:
        assert row["checks"]["passed"]
        assert row["checks"].keys() >= {"shapes", "params", "macs", "roofline"}
        seconds = row["inference"]["median_ms"] / 1e3
        assert row["inference"]["images_per_s"] == pytest.approx(2 / seconds)
        assert row["inference"]["flops_per_s"] == pytest.approx(2 * macs / seconds)
        assert min(row["backward"]["samples_ms"]) <= row["backward"]["median_ms"] <= max(row["backward"]["samples_ms"])
        assert row["backward_ratio"]["analytic"] == pytest.approx((2 * macs - 2 * 16 * 16 * 8 * 27) / macs)
        assert row["peak_memory"]["training"] > row["peak_memory"]["inference"] > 4 * row["params"]
    assert plain["error"] is None
    assert 1e-6 < half["error"] < 1e-2
    assert half["speedup"]["inference"] == pytest.approx(
        plain["inference"]["median_ms"] / half["inference"]["median_ms"]
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_never_falls_back_but_the_default_does(cli, net):
    status, out, err = cli("profile", net, "--device", "cuda")
    assert (status, out) == (3, "")
    assert "no CUDA device" in err
    status, out, err = cli("profile", net, "--max-time", "0.02")
    assert status == 0
    assert out.startswith("CPU")
    assert "no CUDA device" in err


def test_models_come_from_the_project_or_else_are_the_classics(cli, folder, net, monkeypatch):
    from cnncalc.measured.plan import Plan

    unset = dict.fromkeys(["max_latency", "max_memory", "max_slowdown", "baseline"])
    assert [model.name for model in Plan([], None, None, unset).models] == ["vgg16", "resnet50"]
    (folder / "pyproject.toml").write_text('[tool.cnncalc]\nmodels = ["net.json"]\nmax-latency = "1us"\n')
    (folder / "below").mkdir()
    monkeypatch.chdir(folder / "below")
    status, out, _ = cli("profile", *QUICK, "--precision", "fp32")
    assert status == 1
    assert "tiny fp32 batch 1" in out


def test_every_format_fits_and_agrees(cli, net):
    options = ("profile", net, *QUICK, "--layers", "--train-step")
    status, out, _ = cli(*options)
    assert status == 0
    assert max(map(len, out.splitlines())) <= 80
    assert "unattributed" in out
    assert "| fp32 | 1 | inference |" in cli(*options, "--format", "markdown").out
    rows = list(csv.DictReader(io.StringIO(cli("profile", net, *QUICK, "--format", "csv").out)))
    assert [row["pass"] for row in rows] == ["inference", "forward", "backward"] * 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--precision", "fp8"], "fp32, tf32, fp16 or bf16"),
        (["--batch", "1,0"], "batch must be"),
        (["--mode", "graph"], "CUDA graphs"),
        (["--precision", "tf32"], "NVIDIA"),
        (["--max-time", "0"], "above 0"),
        (["--max-latency", "5"], "5ms"),
        (["--max-memory", "8"], "8GiB"),
        (["--clip-norm", "1", "--clip-value", "1"], "not both"),
        (["--max-slowdown", "5%"], "--baseline"),
        (["--device", "tpu"], "cuda"),
    ],
)
def test_bad_options(cli, net, options, words):
    status, _, err = cli("profile", net, *QUICK, *options)
    assert status == 2
    assert words in err


def test_the_caller_s_state_is_left_alone():
    with flag(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"), torch.no_grad():
        before = torch_state()
        assert profile(precision="fp32,bf16", train_step=True).passed
        assert torch_state() == before


def test_out_of_memory_is_a_row_and_the_rest_go_on(cli, net):
    status, out, _ = cli("profile", net, *QUICK, "--precision", "fp32", "--batch", "10000000000,1", "--format", "json")
    assert status == 3
    assert [row["status"] for row in json.loads(out)["results"]] == ["out_of_memory", "ok"]


def test_what_pytorch_cannot_run_is_a_row_too(cli, net, monkeypatch):
    def refuse(*arguments):
        raise NotImplementedError("no kernel for Half")

    monkeypatch.setattr(Workload, "backward", refuse)
    status, out, err = cli("profile", net, *QUICK, "--precision", "fp16")
    assert status == 3
    assert "inference" in out
    assert "stopped in training: no kernel for Half" in err


def test_ctrl_c_keeps_the_finished_rows():
    def interrupt(activity, done, total):
        if done == 1:
            raise KeyboardInterrupt

    result = profile(batch=[1, 2], progress=interrupt)
    assert [row["batch"] for row in result.to_dict()["results"]] == [1]
    assert result.exit_status == 130


def test_a_pass_that_beats_physics_fails(monkeypatch):
    monkeypatch.setattr(profiling, "measure_flops_per_s", lambda device, precision: 1e3)
    result = profile()
    assert result.exit_status == 1
    assert result.to_dict()["results"][0]["checks"]["roofline"]["passed"] is False


def test_layer_times_find_the_costly_layer():
    layers = [{"conv": {"out": out, "kernel": kernel, "padding": "same"}} for out, kernel in [(16, 1), (64, 7), (4, 1)]]
    (row,) = profile({"input": "3x48x48", "layers": layers}, layers=True, max_time=0.3).to_dict()["results"]
    for half in "forward_ms", "backward_ms":
        assert max(row["layers"], key=lambda layer: layer[half])["name"] == "conv2"
    assert row["layers"][0]["bytes"] == 4 * (3 * 48 * 48 + 16 * 48 * 48 + 3 * 16 + 16)
    assert [layer["bound"] for layer in row["layers"]] == ["memory", "compute", "memory"]


def test_what_cannot_train_is_timed_for_inference_and_says_why():
    one_value = {"input": "4", "layers": [{"linear": 4}, "batch_norm"]}
    assert profile(one_value).rows[0].batch == 2
    for result in profile(one_value, batch=1, layers=True), profile({"input": "3x8x8", "layers": ["relu"]}):
        (row,) = result.to_dict()["results"]
        assert result.passed
        assert row["inference"]
        assert row["backward"] is None
        assert row["notes"][0].rstrip(".") in " ".join(str(result).split())


@pytest.mark.parametrize("norm", ["batch", "none"])
def test_conditioning_keeps_a_deep_residual_network_in_fp16_s_range(norm):
    body = [{"conv": {"out": 8, "kernel": 3, "padding": 1, "norm": norm}}]
    module = cnncalc.build({"input": "8x8x8", "layers": [{"residual": {"body": body, "repeat": 60}}]}).eval()
    x = torch.randn(2, 8, 8, 8)
    assert module(x).abs().max() > torch.finfo(torch.float16).max
    condition(module, (x,))
    assert 0.1 < module(torch.randn(2, 8, 8, 8)).std() < 1000


def workload_of(precision):
    subject = Subject(cnncalc.analyze(NET, batch=2).graph)
    return Workload(subject, subject.inputs("cpu"), precision, "contiguous")


@pytest.mark.parametrize("clipping", [{"clip_norm": 1e-3}, {"clip_value": 1e-5}])
def test_a_training_step_unscales_clips_and_updates(clipping):
    from cnncalc.measured.settings import Settings

    workload = workload_of("fp16")
    before = torch.nn.utils.parameters_to_vector(workload.trainable).detach()
    workload.train_step(workload.training(), Settings("cpu", weight_decay=0, **clipping), learning_rate=10)()
    moved = (torch.nn.utils.parameters_to_vector(workload.trainable).detach() - before) / 10
    size = moved.norm() if "clip_norm" in clipping else moved.abs().max()
    assert float(size) == pytest.approx(*clipping.values(), rel=0.02)


def test_the_loss_scale_comes_down_until_no_step_is_skipped(monkeypatch):
    monkeypatch.setattr("cnncalc.runtime.passes._FIRST_LOSS_SCALE", 2.0**24)
    (row,) = profile(precision="fp16", train_step=True).to_dict()["results"]
    assert row["loss_scale"] < 2**24
    assert row["notes"] == []


def test_weights_are_cast_on_every_call():
    workload = workload_of("fp16")
    work = workload.inference()
    with Cpu().profiler() as trace:
        work()
        work()
    casts = [event for event in trace.events() if event.name == "aten::_to_copy"]
    assert len(casts) >= 2 * 5  # four convs and a linear layer


class Ticking(Cpu):
    """A clock on which each pass takes the next of some given times."""

    def __init__(self, times):
        self.times = times

    def elapsed_ms(self, start, end):
        return next(self.times)


def test_sampling_stops_when_tight_and_otherwise_at_the_limit(monkeypatch):
    from itertools import count, cycle

    monkeypatch.setattr(sampling, "_reference_ms", lambda device: 1.0)
    lengths = []
    for times in [500], [400, 500, 600, 450, 550, 350]:
        monkeypatch.setattr(sampling.time, "perf_counter", count(step=0.05).__next__)
        lengths.append(len(sampling.sample(Ticking(cycle(times)), Pass({"pass": int}), 20)["pass"].samples_ms))
    assert 6 <= lengths[0] < 10
    assert lengths[1] > 30


def test_the_median_s_interval_is_the_textbook_one():
    # From binomial tables: ranks 2 and 9 of 10, 6 and 15 of 20, 40 and 61 of 100.
    assert [median_interval(range(1, n + 1)) for n in (10, 20, 100)] == [(2, 9), (6, 15), (40, 61)]
    assert Timing([1.0]).to_dict()["spread"] is None
    assert Timing([1, 1.3, 0.8, 1.1, 0.9]).noisy
    assert Timing([1] * 10 + [1.5] * 10).slowing
    assert not Timing([1, 1.01] * 10).slowing


def test_a_pass_slower_than_the_limit_runs_once(monkeypatch):
    monkeypatch.setattr(bench, "_COLD_IS_WARM_SECONDS", 0)
    (row,) = profile(max_time=1e-6).to_dict()["results"]
    assert len(row["backward"]["samples_ms"]) == 1
    assert row["backward"]["spread"] is None


def test_ctrl_c_does_not_cost_an_earlier_baseline(cli, net, folder, monkeypatch):
    def interrupt(self, row):
        raise KeyboardInterrupt

    (folder / "base.json").write_text("earlier")
    monkeypatch.setattr(bench.Bench, "measure", interrupt)
    assert cli("profile", net, *QUICK, "-o", "base.json").status == 130
    assert (folder / "base.json").read_text() == "earlier"
    assert json.loads((folder / "base.partial.json").read_text())["interrupted"]


def test_predicted_memory_is_of_the_training_pass():
    class Auxiliary(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.side = torch.nn.Conv2d(3, 2, 1), torch.nn.Conv2d(2, 64, 1)

        def forward(self, x):
            x = self.main(x)
            return (x, self.side(x).relu()) if self.training else x

    (row,) = profile(Auxiliary(), input="3x32x32").to_dict()["results"]
    assert row["predicted_memory"]["training"] > 2 * 4 * 64 * 32 * 32  # the side branch's output and its gradient
