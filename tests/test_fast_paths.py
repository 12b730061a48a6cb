"""Acting in NumPy, the compiled update and CUDA all give what plain eager torch gives."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import aclab
from aclab import hardware
from aclab.acting import Acting
from aclab.mirror import Mirror
from aclab.scripts import ALGORITHMS
from helpers import (
    CUDA,
    DEVICES,
    EXACT,
    ON_POLICY,
    assert_same_run,
    checkpoint,
    column,
    read,
    run,
    script,
    spaces_of,
    train,
)


def random_agent(algorithm, action):
    torch.manual_seed(0)
    agent = script(algorithm).Agent(spaces_of("matrix", action), script(algorithm).Args(hidden_size=8))
    for parameter in agent.parameters():
        nn.init.normal_(parameter, std=0.4)
    agent.normalize.update(torch.randn(9, 4) * 0.1)
    return agent


@DEVICES
@pytest.mark.parametrize(
    ("algorithm", "action"), [(name, "matrix") for name in ALGORITHMS] + [(name, "multidiscrete") for name in ON_POLICY]
)
def test_numpy_acting_matches_torch_and_follows_the_weights(algorithm, action, device):
    agent, obs = random_agent(algorithm, action).to(device), torch.randn(20, 4, device=device)
    for method in (agent.act, agent.value):
        acting = Acting(method, np.random.default_rng(0))
        for _ in range(2):
            np.testing.assert_allclose(acting(obs.cpu().numpy()), method(obs).detach().cpu(), atol=1e-4)
            assert acting.translated
            agent.normalize.update(obs)
            aclab.Adam(agent.parameters(), 0.1).minimize(sum(parameter.sum() for parameter in agent.parameters()))


@pytest.mark.parametrize("action", ["matrix", "multidiscrete"])
def test_numpy_samples_have_the_policys_distribution(action):
    agent, obs = random_agent("ppo", action), torch.randn(1, 4).repeat(20_000, 1)
    acting = Acting(agent.sample, np.random.default_rng(0))
    ours, theirs = acting(obs.numpy()), agent.sample(obs).numpy()
    assert acting.translated
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=0.06)


class Edited(nn.Module):
    """What users add to a policy, none of which a trace may freeze."""

    def __init__(self):
        super().__init__()
        self.layer, self.factor, self.plain = nn.Linear(1, 1), 1.0, torch.zeros(1)

    def scaled(self, x):
        return self.layer(x) * self.factor

    def unknown(self, x):
        return self.layer(x).erf()

    def plain_tensor(self, x):
        return self.layer(x) + self.plain.exp()

    def python_noise(self, x):
        return self.layer(x) + random.random()

    def numpy_noise(self, x):
        return self.layer(x) + np.random.rand()

    def torch_noise(self, x):
        return self.layer(x) + torch.randn(1)


@DEVICES
@pytest.mark.parametrize("name", ["scaled", "unknown", "plain_tensor"])
def test_acting_follows_an_edited_policy(name, device):
    with torch.device(device):
        module, x, weights = Edited(), torch.ones(1, 1), torch.tensor([0.2, 0.3])
    acting = Acting(getattr(module, name), np.random.default_rng(0))
    changes = [
        lambda: None,
        lambda: nn.utils.vector_to_parameters(weights, module.parameters()),
        lambda: module.layer.bias.data.add_(1),
        lambda: module.plain.add_(1),
        lambda: setattr(module, "factor", 2.0),
    ]
    for change in changes:
        change()
        assert acting(x.cpu().numpy()).item() == pytest.approx(getattr(module, name)(x).item())


@pytest.mark.parametrize("name", ["python_noise", "numpy_noise", "torch_noise"])
def test_acting_does_not_freeze_random_numbers(name):
    acting = Acting(getattr(Edited(), name), np.random.default_rng(0))
    assert len({acting(np.ones((1, 1), np.float32)).item() for _ in range(3)}) == 3


def test_a_mirror_holds_each_weight_as_of_its_last_refresh(monkeypatch):
    monkeypatch.setattr(torch, "empty", lambda size, pin_memory: torch.zeros(size))  # pinning needs a GPU
    mirror, weights = Mirror(), [torch.arange(6.0).view(2, 3), torch.tensor(7.0)]
    matrix, number = map(mirror.view, weights)
    weights[0].data.neg_()
    assert (matrix.tolist(), number) == ([[0, 1, 2], [3, 4, 5]], 7)
    mirror.refresh()
    assert (matrix.tolist(), number) == ([[0, -1, -2], [-3, -4, -5]], 7)
    with pytest.raises(NotImplementedError):
        mirror.view(torch.zeros(10**6))


@CUDA
@pytest.mark.parametrize(("width", "rows"), [(512, 1), (64, 5000)])
def test_large_work_acts_on_the_gpu(width, rows):
    agent = script("ppo").Agent(spaces_of("matrix"), script("ppo").Args(hidden_size=width)).cuda()
    acting, obs = Acting(agent.value, np.random.default_rng(0)), torch.randn(rows, 4)
    np.testing.assert_array_equal(acting(obs.numpy()), agent.value(obs.cuda()).detach().cpu())


@DEVICES
@pytest.mark.parametrize("algorithm", EXACT)
def test_compiled_and_eager_updates_agree(algorithm, device, capsys, monkeypatch):
    eager, compiled = (
        train(algorithm, run_dir=mode, compile=mode, device=device, total_timesteps=64) for mode in ("off", "on")
    )
    assert read(compiled, "config.json")["compiled"] and "eagerly" not in capsys.readouterr().err
    torch.testing.assert_close(checkpoint(compiled)["agent"], checkpoint(eager)["agent"], atol=2e-4, rtol=1e-3)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    # Other numbers reuse the graph, and a compiled run resumes bit for bit.
    flags = {"compile": "on", "device": device, "gamma": 0.9, "checkpoint_seconds": 0}
    with torch.compiler.set_stance("fail_on_recompile"):
        whole = train(algorithm, run_dir="whole", **flags)
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="simulator"):
            patch.setenv("FAULT", "raise:50")
            train(algorithm, **flags)
        assert_same_run(run(algorithm, ["--resume=run"]), whole)


def test_without_a_compiler_it_trains_eagerly_and_says_so(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not read(train("ppo", compile="on"), "config.json")["compiled"]
    assert capsys.readouterr().err.count("No C++ compiler") == 1


def test_an_update_that_cannot_be_compiled_runs_eagerly(monkeypatch, capsys):
    monkeypatch.setattr(script("trpo"), "value_loss", lambda value, *_: value.mean() if value[0] > 0 else -value.mean())
    assert column(train("trpo", compile="on"), "losses/value_loss")
    assert capsys.readouterr().err.count("could not be compiled") == 1


@pytest.mark.parametrize("has", [False, True])
def test_bf16_says_when_the_cpu_lacks_it(has, monkeypatch, capsys):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": has})
    train("ddpg", precision="bf16", device="cpu")
    assert ("no bf16 instructions" in capsys.readouterr().err) != has


@pytest.mark.parametrize(("has", "width", "chosen"), [(True, 256, "bf16"), (True, 64, "fp32"), (False, 256, "fp32")])
def test_auto_precision_is_recorded_and_is_the_run_that_it_names(has, width, chosen, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has})
    flags = {"hidden_size": width, "device": "cpu", "threads": 1, "total_timesteps": 48}
    auto = train("ddpg", **flags)
    assert read(auto, "config.json")["precision"] == chosen
    for kind in ("fp32", "bf16"):
        losses = column(train("ddpg", run_dir=kind, precision=kind, **flags), "losses/qf_loss")
        assert (losses == column(auto, "losses/qf_loss")) == (kind == chosen)


def test_auto_precision_follows_a_run_to_another_machine(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    train("ddpg", hidden_size=256, device="cpu", threads=1, total_timesteps=48)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False})
    assert read(run("ddpg", ["--resume=run", "--total-timesteps=56"]), "config.json")["precision"] == "fp32"


@pytest.mark.parametrize("rounds", [False, True])
def test_wide_fp32_products_are_never_rounded_to_bf16(rounds, monkeypatch):
    def product(a, b):  # `rounds` is a CPU whose oneDNN takes up the leave to round, as those with AMX do
        allowed = torch.backends.mkldnn.matmul.fp32_precision == "bf16"
        return torch.mm(a.bfloat16().float(), b.bfloat16().float()) if rounds and allowed else torch.mm(a, b)

    monkeypatch.setattr(torch.Tensor, "__matmul__", product)
    a, b = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    try:
        hardware.use_onednn(True)
        for thin in (b, b[:, :14]):
            np.testing.assert_allclose(a @ thin, a.double().numpy() @ thin.double().numpy(), atol=1e-3)
    finally:
        hardware.use_onednn(False)


@pytest.mark.parametrize(
    ("algorithm", "flags", "obs_size", "wanted"),
    [
        ("ppo", {}, 17, False),
        ("ppo", {}, 348, True),
        ("ppo", {"num_minibatches": 2}, 17, True),
        ("sac", {}, 17, True),
        ("sac", {"hidden_size": 64}, 17, False),
        ("onestep_ac", {"hidden_size": 256}, 17, False),
    ],
)
def test_only_large_products_go_to_onednn(algorithm, flags, obs_size, wanted, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has", lambda _: True)
    args = script(algorithm).Args(**flags)
    assert hardware.suits_onednn(args, obs_size, torch.device("cpu")) == wanted


def test_bf16_stays_close_to_fp32_and_saves_fp32():
    full, reduced = (train("sac", run_dir=kind, precision=kind) for kind in ("fp32", "bf16"))
    assert column(reduced, "losses/qf_loss") == pytest.approx(column(full, "losses/qf_loss"), rel=0.05)
    assert read(reduced, "config.json")["args"]["precision"] == "bf16"
    assert aclab.load(reduced).module.actor.net[3].weight.dtype == torch.float32


@CUDA
@pytest.mark.parametrize("algorithm", EXACT)
def test_a_cuda_run_resumes_and_loads_on_the_cpu(algorithm):
    train(algorithm, device="cuda")
    run(algorithm, ["--resume=run", "--total-timesteps=192"])
    assert aclab.load("run").act([0.0, 0.0]).shape == (2,)
    assert (
        read(run(algorithm, ["--resume=run", "--total-timesteps=256", "--device=cpu"]), "summary.json")["global_step"]
        == 256
    )
