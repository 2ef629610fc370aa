import json
from dataclasses import replace

import pytest

from fdjax.bench import timing
from fdjax.bench.measure import bench_settings
from fdjax.bench.stages import STAGES
from fdjax.bench.untrained import offline_trunk, untrained_run
from fdjax.bench.workloads import Rig
from fdjax.cli.main import main
from fdjax.cluster.devices import local_mesh
from fdjax.config.loading import override


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def test_rivals_take_turns_and_the_first_call_does_not_count(monkeypatch):
    now, order = [0.0], []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])

    def work(name, *seconds):
        remaining = iter(seconds)

        def call():
            order.append(name)
            now[0] += next(remaining)

        return call

    timings = timing.race({"a": work("a", 100, 1, 9, 3), "b": work("b", 100, 2, 2, 2)}, seconds=0)
    assert "".join(order) == "abababab"
    assert timings == {"a": timing.Timing(3, 2, 6, 3), "b": timing.Timing(2, 2, 2, 3)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--batches 0", "--batches"),
        ("--batches 100000", "2048"),
        ("--devices 99", "JAX_NUM_CPU_DEVICES"),
        ("--seconds nan", "--seconds"),
        ("--config huge", "neither a file nor a preset"),
        ("--plot rates.txt", ".png"),
        ("--trunk.weights someone/other", "without a download"),
        ("--data.features tokens", "on cameras"),
        ("--batches 3 --train.accumulate 2", "multiples"),
    ],
)
def test_mistakes_are_refused_before_any_work(arguments, message, capsys):
    assert main(["bench", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_presets_trunks_are_known_without_a_download():
    shapes = [offline_trunk(bench_settings(name).trunk) for name in ("small", "base", "paper")]
    assert [(s.width, s.heads, s.registers) for s in shapes] == [(384, 6, 0), (384, 6, 4), (768, 12, 4)]


@pytest.mark.slow
def test_each_solver_call_counts_towards_the_flops(tmp_path, tiny):
    settings = bench_settings("small", tiny | {"model.layout": "published", "score.readout": "published"})
    run = untrained_run(tmp_path, settings, offline_trunk(settings.trunk))
    four, one = (
        Rig(replace(run, settings=override(settings, {"score.solver": solver})), local_mesh()).scorer.flops
        for solver in ("kutta38", "halfway")
    )
    assert 3.7 * one < four < 4.3 * one


@pytest.mark.slow
def test_every_stage_as_json_a_table_a_plot_and_a_trace(tmp_path, tiny, capsys):
    common = ["bench", "--seconds", "0", *flags(tiny)]
    assert main([*common, "--json", "--plot", str(tmp_path / "a.png"), "--trace", str(tmp_path)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert tuple(row["stage"] for row in report["rows"]) == STAGES
    for row in report["rows"][1:]:
        figures, seconds = row["figures"], row["figures"]["seconds"]
        assert seconds["low"] <= seconds["median"] <= seconds["high"]
        assert figures["items_per_second"] == pytest.approx(figures["items"] / seconds["median"])
        share = figures["flops_per_second"] / report["matrix_rates"]["float32"]
        assert figures["matrix_share"] == pytest.approx(share)
        assert min(share, figures["compile_seconds"], figures["device_bytes"]) > 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(tmp_path.rglob("*.xplane.pb"))) == len(STAGES)

    assert main([*common, "--stages", "vae", "--batches", "1", "3", "--precisions", "bfloat16"]) == 0
    lines = [line.split()[:6] for line in capsys.readouterr().out.splitlines()[-2:]]
    assert lines == [["vae", "small", "bfloat16", "1", "x", batch] for batch in "13"]
