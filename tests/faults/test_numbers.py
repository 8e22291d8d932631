"""Numbers reach the model whole: far from 0, beside far larger ones, or before a frozen block."""

import runpy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import gdldsl
from tests.faults.support import gdlc, train, write

NOW = 1.7e9
FAR = np.array([612000, 5403000, 200.0])
SECONDS = np.random.default_rng(0).uniform(0, 60, 80).round(3)


def table(path, **columns):
    rows = (",".join(map(repr, row)) for row in np.column_stack([*columns.values()]).tolist())
    return write(path, "\n".join([",".join(columns), *rows]) + "\n")


def arrays(path, **named):
    np.savez(path, **named)
    return path


def fitted(spec, data, out="run", epochs=25):
    return train(spec, data, out, epochs=epochs, settings={"learning_rate": 0.2})


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    """From a Unix time to a later one, and to whether it lies in the minute's second half."""
    folder = tmp_path_factory.mktemp("clock")
    spec = """model Clock {
      input t: scalar
      output due: scalar = linear(t)
      output late: category(2) = linear(t)
    }"""
    data = table(folder / "d.csv", t=NOW + SECONDS, due=NOW + 2 * SECONDS, late=SECONDS > 30)
    return fitted(spec, data, folder / "run", 40)


def test_unix_times_within_a_minute_are_learned(clock):
    assert clock.metrics["test"]["late"]["auc"] == 1
    assert clock.metrics["test"]["due"]["rmse"] < 0.5


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_whole_seconds_are_learned_from_any_type_that_holds_them(dtype):
    t = (NOW + SECONDS).astype(dtype)
    data = arrays("d.npz", t=t, y=t - NOW)
    run = fitted("model M { input t: scalar  output y: scalar = linear(t) }", data, epochs=15)
    assert run.metrics["test"]["y"]["rmse"] < 0.3 * SECONDS.std()


@pytest.mark.parametrize("others", [[], [0.0], [NOW + 1e8]])
def test_a_time_is_predicted_whole_whatever_else_the_file_holds(clock, others):
    data = table("new.csv", t=[NOW + 20.25, *others])
    assert gdlc(f"gdlc predict {clock.folder} --data {data} -o out.csv --device cpu")[0] == 0
    found = np.genfromtxt("out.csv", delimiter=",", names=True, ndmin=1)["due"]
    assert found[0] == pytest.approx(NOW + 40.5, rel=0, abs=0.5)


def test_the_origins_are_in_the_weights_and_survive_a_change_of_dtype(clock):
    model = runpy.run_path(str(clock.folder / "model.py"))["Clock"]()
    model.load_state_dict(load_file(clock.folder / "weights.safetensors"))
    t, due = torch.tensor(NOW + SECONDS), torch.tensor(NOW + 2 * SECONDS)
    for convert in (model.float, model.double, model.float):
        torch.testing.assert_close(convert()(t).due, due, rtol=0, atol=1)
    assert model(torch.tensor([NOW])).due.item() == pytest.approx(NOW, rel=0, abs=1)


def test_weights_with_far_origins_pass_the_check(clock):
    code, printed = gdlc(f"gdlc check {clock.folder / 'spec.gdl'} --weights {clock.folder}")
    assert code == 0, printed


@pytest.mark.parametrize("ending", ["pt2", "onnx"])
def test_an_export_takes_and_gives_unix_times(clock, ending):
    code, printed = gdlc(f"gdlc export {clock.folder} -o clock.{ending}")
    assert code == 0, printed
    t = NOW + SECONDS
    if ending == "pt2":
        due = torch.export.load("clock.pt2").module()(t=torch.tensor(t))["due"]
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession("clock.onnx")
        (due,) = session.run(["due"], {"t": t})
    np.testing.assert_allclose(due, NOW + 2 * SECONDS, rtol=0, atol=1)
    assert "t: float64" in printed


def test_ordinary_numbers_leave_the_model_in_float32_with_the_keys_of_a_new_one():
    spec = "model M { input x: scalar  output y: scalar = linear(x) }"
    run = train(spec, table("d.csv", x=SECONDS, y=300 + SECONDS))
    assert run.model.state_dict().keys() == gdldsl.load(spec)().state_dict().keys()
    assert run.predict("d.csv")["y"].dtype == run.model(torch.ones(2)).dtype == torch.float32


@pytest.mark.parametrize("body", ["start + linear(end - start)", "end + linear(wait)"])
def test_seconds_survive_sums_of_times_that_span_years(body):
    start = np.random.default_rng(1).uniform(NOW - 1e8, NOW, len(SECONDS))
    wait = "input wait: scalar" if "wait" in body else "input start: scalar"
    spec = f"model M {{ input end: scalar  {wait}  output y: scalar = {body} }}"
    data = table("d.csv", start=start, end=start + SECONDS, wait=SECONDS, y=start + 2 * SECONDS)
    run = fitted(spec, data)
    assert run.metrics["test"]["y"]["rmse"] < 4


def test_a_derivative_by_a_unix_time_is_the_slope_of_the_output():
    spec = """model M {
      input t: scalar
      output y: scalar = local(t, width=4, depth=1)
      output speed: scalar = gradient(y, t)
    }"""
    run = train(spec, table("d.csv", t=NOW + SECONDS, y=SECONDS**2, speed=2 * SECONDS))
    t = torch.tensor(NOW + SECONDS)
    before, found, after = (run.model(t + step) for step in (-0.25, 0, 0.25))
    assert found.speed.std() > 0.1
    torch.testing.assert_close(found.speed, 2 * (after.y - before.y), rtol=0, atol=0.02)


CLOUD = """model Cloud {{
  domain dots = set()
  domain world = space(3)
  symmetry {moves}
  input place: point(world) on dots
  output goal: point(world) on dots = local(place, within={within}, width=4, depth=1)
}}"""


@pytest.mark.parametrize(
    ("moves", "within", "far"),
    [
        ("translate(world)", "everywhere(dots)", FAR),
        ("translate(world)", "nearest(place, 2)", FAR),
        ("translate(world)  symmetry rotate(world)", "radius(place, 4)", FAR),
        ("translate(world, by=[3, 0, 0])", "everywhere(dots)", FAR * [1, 0, 0]),
    ],
)
def test_points_that_are_moved_far_get_the_same_predictions(moves, within, far):
    spec, place = CLOUD.format(moves=moves, within=within), SECONDS[:72].reshape(-1, 3) / 20
    found = {}
    for name, by in (("near", 0), ("far", far)):
        fields = {"place": place + by, "goal": 0.9 * place + by, "dots_batch": np.arange(24) // 4}
        found[name] = train(spec, arrays(f"{name}.npz", **fields), name)
    expected = found["near"].predict("near.npz")["goal"].double()
    assert (expected - torch.tensor(place)).std() > 1e-3
    expected += torch.tensor(far)
    for run in found.values():
        moved = run.predict("far.npz")["goal"].double()
        torch.testing.assert_close(moved, expected, rtol=0, atol=1e-4)
        moved = run.model(torch.tensor(place + far), dots_batch=torch.arange(24) // 4)
        torch.testing.assert_close(moved, expected, rtol=0, atol=1e-4)


def test_a_phase_is_read_far_along_its_lattice():
    spec = """model M {
      domain line = space(1)
      symmetry translate(line, by=[3])
      input x: point(line)
      output y: scalar = local(x, width=4)
    }"""
    run = train(spec, table("near.csv", x=SECONDS, y=SECONDS % 3))
    far = run.predict(table("far.csv", x=SECONDS + 3e9))["y"]
    torch.testing.assert_close(far, run.predict("near.csv")["y"], rtol=0, atol=1e-4)


def test_far_points_are_learned_where_no_translation_is_declared():
    spec = """model M {
      domain world = space(3)
      input place: point(world)
      output height: scalar = linear(place)
    }"""
    place = SECONDS[:78].reshape(-1, 3).repeat(3, 0) / 600 + SECONDS[:78, None] / 6000
    data = arrays("d.npz", place=place + FAR, height=place[:, 1])
    run = fitted(spec, data)
    assert run.metrics["test"]["height"]["rmse"] < 0.1 * place[:, 1].std()


def test_a_crystal_that_is_moved_far_has_the_same_energy_forces_and_stress():
    model = gdldsl.load("""model M {
      domain atoms = set()
      domain world = space(3)
      symmetry translate(world)
      symmetry rotate(world)
      input places: point(world) on atoms
      input cell: vector(world)[3]
      stage h = local(places, within=radius(places, 2, cell=cell), width=4, depth=1, degree=1)
      output energy: scalar = pool(h, over=atoms)
      output pull: vector(world) on atoms = gradient(energy, places)
      output strained: tensor(world, 2) = stress(energy, places, cell)
    }""")()
    places, cell = torch.tensor(SECONDS[:12]).view(4, 3) / 20, 2.7 * torch.eye(3)[None] + 0.1
    near, far = model(places.float(), cell), model(places + torch.tensor(FAR), cell)
    assert near.pull.abs().max() > 1e-3
    torch.testing.assert_close(far, near, rtol=1e-3, atol=1e-5)


MIRRORED = """model Mirrored {
  domain joints = labels(4)
  symmetry cycle(joints, [2, 3]) %s
  input seen: scalar on joints
  output act: scalar on joints = linear(seen, within=everywhere(joints))
}"""


def relative_errors(run, data, act):
    return (run.predict(data)["act"].numpy() - act).std(0) / act.std(0)


@pytest.mark.parametrize("negation", ["", "& negate(seen, act, at=[2, 3])"])
def test_small_entries_are_learned_beside_large_ones_and_the_symmetry_stays_exact(negation):
    spec, noise = MIRRORED % negation, np.random.default_rng(0).normal(size=(200, 4))
    offsets = np.array([300, 300, 50, -50 if negation else 50])
    act = noise[:, [1, 0, 3, 2]] * [1000, 1, 0.01, 0.01] + offsets / 10
    data = arrays("d.npz", seen=noise * [30, 30, 0.1, 0.1] + offsets, act=act)
    run = train(spec, data, epochs=15, settings={"learning_rate": 0.1})
    assert relative_errors(run, data, act).max() < 0.2
    gdldsl.assert_symmetric(run.model, spec)


def test_a_pixel_that_was_dark_in_training_is_not_blown_up():
    spec = """model M {
      domain pixels = grid(3, 3)
      input ink: scalar on pixels
      output y: scalar = linear(ink)
    }"""
    ink = np.random.default_rng(0).integers(256, size=(100, 3, 3)).astype(np.uint8)
    ink[:, 0] = 0
    ink[:4, 0, 0] = 2
    ink[:, 2, 2] = 250 + ink[:, 2, 2] % 4
    run = train(spec, arrays("d.npz", ink=ink, y=ink[:, 1, 1] / 255))
    lit = torch.tensor(ink, dtype=torch.float32)
    lit[:, 0] = 255
    assert run.model(lit).abs().max() < 5


BLOCKED = """model M {
  input pixels: scalar[4]
  output y: scalar = linear(external("net", pixels, width=3))
}"""


class Watched(nn.Sequential):
    """Its copies report what they are given, and which layers train while gradients are on."""

    def __init__(self):
        super().__init__(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3))
        given, modes = [], set()
        self.report, self.given, self.modes = (
            lambda x, m: (given.append(x), modes.add(m)),
            given,
            modes,
        )

    def forward(self, x):
        if torch.is_grad_enabled():
            self.report(x, tuple(layer.training for layer in self))
        return super().forward(x)


@pytest.mark.parametrize(
    ("prepare", "is_scaled", "modes"),
    [
        (lambda net: net.requires_grad_(False), False, (False, False, False, False)),
        (lambda net: [net[i].requires_grad_(False) for i in (0, 1)], False, (False,) * 3 + (True,)),
        (lambda net: net.eval(), False, (True,) * 4),
        (lambda net: net[1](torch.randn(8, 5)), False, (True,) * 4),
        (lambda net: net, True, (True,) * 4),
    ],
    ids=["frozen", "partly frozen", "in evaluation mode", "with batch statistics", "new"],
)
def test_a_pretrained_block_gets_the_data_as_it_is_and_what_is_frozen_stays_so(
    prepare, is_scaled, modes
):
    net, pixels = Watched(), SECONDS.reshape(-1, 4) / 60
    prepare(net)
    run = train(BLOCKED, arrays("d.npz", pixels=pixels, y=pixels[:, 0]), blocks={"net": net})
    assert np.isin(torch.cat(net.given), pixels.astype(np.float32)).all() != is_scaled
    assert net.modes == {modes}
    (norm,) = (each for each in run.model.modules() if isinstance(each, nn.BatchNorm1d))
    assert torch.equal(norm.running_mean, net[1].running_mean) != modes[1]


def test_a_frozen_block_that_ends_a_term_adds_its_own_result():
    spec = 'model M { input x: scalar  output y: scalar = external("known", x) + linear(x) }'
    known = nn.Linear(1, 1).requires_grad_(False)
    run = train(spec, table("d.csv", x=SECONDS, y=SECONDS**2), blocks={"known": known})
    x = torch.tensor([[3.0], [40.0]])
    torch.testing.assert_close(run.model.y_external(x), known(x))
