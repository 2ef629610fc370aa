"""Retries in closed loop, with the simulator's learned policy. Reproduces the figures of docs/benchmark.md.

    python benchmarks/recovery.py --work runs/recovery

Every row plays the same episodes, a third of each task, and has the same time for each. An episode succeeds
once the cube has rested on its goal for half a second. The settings were chosen with `--split dev`.
"""

import json
import logging
import multiprocessing
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
import tyro
from scipy.stats import binomtest

import fdjax
from fdjax.runtime import Guard, Monitor
from fdjax.runtime.bundle.folder import Bundle
from fdjax.runtime.records.thresholds import calibrate
from fdjax.sim import Observation, Task, generate
from fdjax.sim.closed_loop import Meddler, Mishap, SimulatedArm, guarded_steps
from fdjax.sim.scene import Scene

TASKS, FPS = get_args(Task), 10
SECONDS, ONE_TRY_SECONDS = 20.0, 7.5
CALIBRATION_SUCCESSES = 39
ALPHA, DIMMED = 0.05, 0.7
Part = Literal["own", "meddled", "first_day", "drift"]
Rule = Literal["alone", "timer", "random", "fdjax", "provisional"]


@dataclass(frozen=True)
class Benchmark:
    work: Path = Path("runs/recovery")
    """Keeps the demonstrations, the run, the policies and each finished row."""
    split: Literal["dev", "test"] = "test"
    episodes: int = 150
    drift_episodes: int = 300
    parts: tuple[Part, ...] = get_args(Part)

    def seed(self, *branch: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(int(self.split == "test"), spawn_key=(200, *branch))


@dataclass(frozen=True)
class Played:
    success: bool
    retries: int
    seconds: float
    """For which the policy drove."""
    held: str


class Table:
    """One task's scene, with a policy at its arm."""

    def __init__(self, task: Task) -> None:
        self.arm = SimulatedArm(Scene(task, fps=FPS))

    def lay(self, seed: np.random.SeedSequence, folder: Path) -> None:
        self.arm.reset(seed)
        self._policy, self._noise = policy_in(folder), np.random.default_rng(seed.generate_state(1))
        self.reset_policy()

    def reset_policy(self) -> None:
        self._policy.reset(int(self._noise.integers(2**31)))

    def act(self) -> np.ndarray:
        scene = self.arm.scene
        return self._policy.act(
            Observation(scene.state.joints, self.arm.pictures, scene.props.instruction)
        ).action

    def guard(self, monitor: Monitor, **options: object) -> Guard:
        return Guard(monitor, self.arm, reset_policy=self.reset_policy, clock=self.arm.clock, **options)

    def steps(self, guard: Guard, seconds: float) -> Iterator[None]:
        return guarded_steps(self.arm, guard, self.act, seconds)


policy_in, table_of = cache(fdjax.LearnedPolicy), cache(Table)


@cache
def monitor_of(bundle: Path, records: Path, log_only: bool = False, follow: bool = False) -> Monitor:
    torch.set_num_threads(1)
    logging.getLogger("fdjax_runtime").setLevel(logging.CRITICAL)
    return Monitor.load(bundle, records=records, log_only=log_only, follow=follow)


def prepare(work: Path) -> None:
    if not (work / "demos").exists():
        generate(work / "demos", task=TASKS, successes=40, cameras=["wrist"])
    if not (work / "bundle").exists():
        fdjax.export_bundle(fdjax.train(work / "demos", work / "run"), work / "bundle")
    for seed in range(2):
        if not (work / f"policy{seed}/policy.safetensors").exists():
            fdjax.train_policy(work / f"policy{seed}", seed=seed)


def calibrated_records(benchmark: Benchmark) -> Path:
    """As on deployment day: log-only rollouts, marked, and a threshold from the successes."""
    work = benchmark.work
    records = work / benchmark.split / "calibrated"
    if (records / "calibrations").exists():
        return records
    shutil.rmtree(records, ignore_errors=True)
    monitor, successes, index = monitor_of(work / "bundle", records, log_only=True), 0, 0
    while successes < CALIBRATION_SUCCESSES:
        table = table_of(TASKS[index % len(TASKS)])
        table.lay(benchmark.seed(0, index), work / "policy0")
        guard = table.guard(monitor, on_alarm="log")
        list(table.steps(guard, ONE_TRY_SECONDS))
        guard.end_episode()
        monitor.mark(success := table.arm.scene.outcome())
        successes, index = successes + success, index + 1
    calibrate(Bundle.open(work / "bundle", records), ALPHA)
    return records


def play(benchmark: Benchmark, rule: Rule, meddled: bool, rate: float, index: int) -> Played:
    """`rate` is that of the random retries, for each second that the policy drives."""
    work, table = benchmark.work, table_of(TASKS[index % len(TASKS)])
    records = work / benchmark.split / ("fresh" if rule == "provisional" else "calibrated")
    table.lay(benchmark.seed(1, index), work / "policy0")
    watched = rule in ("fdjax", "provisional")
    guard = table.guard(monitor_of(work / "bundle", records), on_alarm="retry", auto_start=watched)
    mishap: Mishap = get_args(Mishap)[index // len(TASKS) % 2]
    meddle = Meddler(table.arm.scene, mishap, np.random.default_rng(benchmark.seed(2, index)))
    dice, driven, in_try = np.random.default_rng(benchmark.seed(3, index)), 0, 0
    for _ in table.steps(guard, SECONDS):
        if meddled:
            meddle()
        if guard.driver == "hold":
            break
        if guard.driver == "policy":
            driven, in_try = driven + 1, in_try + 1
            if rule == "timer" and in_try > ONE_TRY_SECONDS * FPS:
                guard.retry(seconds=SECONDS)
                in_try = 0
            elif rule == "random" and dice.random() < rate / FPS:
                guard.retry()
    held = (guard.cause.fault or "score") if guard.cause else ""
    played = Played(table.arm.scene.outcome(), guard.retries, driven / FPS, held)
    guard.end_episode()
    return played


def drift(benchmark: Benchmark) -> str:
    """From the provisional threshold on. The light dims after a third, and the policy changes after two.

    Each episode is first played unguarded, which tells whether an alarm in it is false. A person then marks
    it so, and marks its outcome.
    """
    work, count = benchmark.work, benchmark.drift_episodes
    shutil.rmtree(records := work / benchmark.split / "drift", ignore_errors=True)
    monitor, rows, drifts = monitor_of(work / "bundle", records, follow=True), [], []
    for index in range(count):
        table, period, alarmed = table_of(TASKS[index % len(TASKS)]), 3 * index // count, False
        for watched in (False, True):
            table.lay(benchmark.seed(4, index), work / f"policy{int(period == 2)}")
            table.arm.scene.dim_light(DIMMED if period else 1.0)
            guard, provisional = (
                table.guard(monitor, auto_start=watched),
                monitor.thresholds.of("").provisional,
            )
            for _ in table.steps(guard, ONE_TRY_SECONDS + 2 * watched):
                if guard.cause and (not success or guard.cause.fault):
                    alarmed = True
                    break
                if guard.cause:
                    alarmed = True
                    guard.dismiss()
                if not alarmed and watched and table.arm.scene.state.time >= ONE_TRY_SECONDS:
                    break
            success = success if watched else table.arm.scene.outcome()
            guard.end_episode()
        monitor.mark(success)
        rows.append((period, success, alarmed, provisional))
        drifts.append(monitor.thresholds.of("").drifted_at)
    periods, successes, alarms, provisionals = np.array(rows).T
    (work / benchmark.split / "drift.json").write_text(json.dumps([rows, drifts]))
    thirds = ", ".join(f"{alarms[(successes == 1) & (periods == third)].mean():.1%}" for third in range(3))
    found = {at: drifts.index(at) + 1 for at in drifts if at}
    return (
        f"False alarms: {share(alarms[successes == 1])} of {successes.sum()} successes; by third, {thirds}. "
        f"Failures with an alarm: {share(alarms[successes == 0])}. Provisional in {provisionals.mean():.0%} "
        f"of the episodes. Each drift's first rollout, and the one after which it was told: {found}."
    )


def share(events: np.ndarray) -> str:
    interval = binomtest(int(np.sum(events)), len(events)).proportion_ci(method="wilson")
    return f"{np.mean(events):.1%} ({interval.low:.0%}-{interval.high:.0%})"


def line(title: str, played: list[Played], alone: list[Played], ours: list[Played]) -> str:
    won, base, best = (np.array([each.success for each in row]) for row in (played, alone, ours))
    differing = int((won != best).sum())
    p = f"{binomtest(int((best & ~won).sum()), differing).pvalue:.2g}" if differing else ""
    by_task = ", ".join(f"{won[at :: len(TASKS)].mean():.0%}" for at in range(len(TASKS)))
    retries = np.mean([each.retries for each in played])
    spoiled = f"{(base & ~won).sum()} of {base.sum()}"
    return f"| {title} | {share(won)} | {by_task} | {retries:.2f} | {spoiled} | {p} |"


def main(benchmark: Benchmark) -> None:
    prepare(benchmark.work)
    with multiprocessing.get_context("spawn").Pool() as pool:
        drifting = pool.apply_async(drift, (benchmark,)) if "drift" in benchmark.parts else None
        pool.apply(calibrated_records, (benchmark,))

        def row(rule: Rule, meddled: bool, rate: float = 0.0) -> list[Played]:
            path = benchmark.work / benchmark.split / f"{rule}-{meddled}-{benchmark.episodes}.json"
            if not path.exists():
                jobs = [(benchmark, rule, meddled, rate, index) for index in range(benchmark.episodes)]
                path.write_text(json.dumps(list(map(asdict, pool.starmap(play, jobs, chunksize=1)))))
            return [Played(**each) for each in json.loads(path.read_text())]

        print(
            f"| Row | Success | {', '.join(TASKS)} | Retries | Successes spoiled | Paired p against fdjax |"
        )
        print("|---|---|---|---|---|---|")
        for part in (part for part in benchmark.parts if part != "drift"):
            alone, ours = (row(rule, part == "meddled") for rule in ("alone", "fdjax"))
            rate = sum(each.retries for each in ours) / sum(each.seconds for each in ours)
            for rule in ["provisional"] if part == "first_day" else get_args(Rule)[:-1]:
                print(line(f"{part}, {rule}", row(rule, part == "meddled", rate), alone, ours), flush=True)
        if drifting:
            print(drifting.get())


if __name__ == "__main__":
    main(tyro.cli(Benchmark, description=__doc__))
