"""PPO on a pushing task, with three rewards: success alone, and progress learnt without and with failures.

    pip install stable-baselines3 '.[gym,export]'
    python examples/ppo_pushing.py runs/ppo

A disc pushes a puck to a goal. The "camera" gives the positions as features, so a CPU will do.
"""

import multiprocessing
import shutil
import sys
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np

import fdjax

STEPS, SEEDS, CHECKS = 60_000, (0, 1, 2), 3
REWARDS = ("sparse", "successes", "failures_rewind")
LENGTH, STRIDE, TOUCHING, NEAR = 40, 0.04, 0.1, 0.06
GOAL = np.array([1.5, 1.9])


class Pushing(gymnasium.Env):
    """An episode always lasts as long, so a reward for progress does not pay for dawdling."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.disc, self.puck = self.np_random.uniform([[1.2, 1.0], [1.35, 1.4]], [[1.8, 1.1], [1.65, 1.5]])
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.disc, self.steps = np.clip(self.disc + STRIDE * np.clip(action, -1, 1), 1, 2), self.steps + 1
        gap = self.puck - self.disc
        self.puck = self.disc + gap * max(TOUCHING / np.linalg.norm(gap), 1)
        success = bool(np.linalg.norm(self.puck - GOAL) < NEAR)
        return self.observe(), float(success), False, self.steps == LENGTH, {"is_success": success}

    def observe(self):
        return 5 * np.concatenate(
            [self.disc - 1.5, self.puck - self.disc, GOAL - self.puck], dtype=np.float32
        )

    def behind(self):
        """Where the disc pushes from."""
        return self.puck + TOUCHING * (self.puck - GOAL) / np.linalg.norm(self.puck - GOAL)


def recorded(seed, clumsiness):
    """A scripted episode, which ends at its success. Stage 0 goes behind the puck, and stage 1 pushes it."""
    env, rows, success = Pushing(), [], False
    observation, _ = env.reset(seed)
    drift = env.np_random.normal(0, clumsiness, 2)
    while len(rows) < LENGTH and not success:
        way, left = env.behind() - env.disc, GOAL - env.puck
        stage = int(np.linalg.norm(way) < 0.04)
        action = way / max(STRIDE, np.abs(way).max()) + stage * 0.6 * left / np.linalg.norm(left)
        drift = 0.9 * drift + 0.45 * env.np_random.normal(0, clumsiness, 2)
        action = np.clip(action + drift, -1, 1)
        rows.append((observation, env.disc, action, [stage], [np.linalg.norm(left if stage else way)]))
        observation, success, *_ = env.step(action)
    view, states, actions, stages, distances = map(np.array, zip(*rows, strict=True))
    features = {"view": view, "stage": stages, "distance": distances}
    return {"features": features, "states": states, "actions": actions, "task": "Push.", "success": success}


def export_estimators(work):
    played = [recorded(seed, 0.05) for seed in range(60)] + [recorded(seed, 1.0) for seed in range(60, 180)]
    episodes = [each for each in played[:60] if each["success"]] + [
        each for each in played[60:] if not each["success"]
    ]
    dataset = fdjax.Dataset.from_arrays(episodes, fps=10)
    # Only the latents matter here, so the detector is hardly trained.
    settings = {"data.features": "view", "train.steps": 10, "score.channels": "jump"}
    for reward in REWARDS[1:]:
        if not (work / reward).exists():
            run = shutil.copytree(
                fdjax.train(dataset, work / "run", overrides=settings).folder,
                work / f"run-{reward}",
                dirs_exist_ok=True,
            )
            fdjax.train_progress(run, dataset, replace=True, overrides={"progress.supervision": reward})
            fdjax.export_bundle(run, work / reward)


def read(observation):
    return {"view": observation}, observation[:2] / 5 + 1.5


def success_rates(work, reward, seed):
    """In 100 new episodes, after each part of the training."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    from fdjax.runtime.reward import ProgressReward

    def make():
        return (
            Pushing()
            if reward == "sparse"
            else ProgressReward(Pushing(), work / reward, task="Push.", fps=10, read=read)
        )

    def succeeds(episode):
        env = Pushing()
        observation, _ = env.reset(10_000 + episode)
        for _ in range(LENGTH):
            observation, success, *_ = env.step(model.predict(observation, deterministic=True)[0])
            if success:
                return True
        return False

    torch.set_num_threads(1)
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([make] * 8),
        n_steps=125,
        batch_size=250,
        learning_rate=1e-3,
        gamma=0.95,
        seed=seed,
        device="cpu",
    )
    rates = []
    for _ in range(CHECKS):
        model.learn(STEPS // CHECKS, reset_num_timesteps=False)
        rates.append(np.mean([succeeds(episode) for episode in range(100)]))
    return rates


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    export_estimators(folder)
    with multiprocessing.get_context("spawn").Pool() as pool:
        found = pool.starmap(
            success_rates, [(folder, *pair) for pair in product(REWARDS, SEEDS)], chunksize=1
        )
    for name, rates in zip(REWARDS, np.reshape(found, (len(REWARDS), len(SEEDS), CHECKS)), strict=True):
        steps = (STEPS * (check + 1) // CHECKS for check in range(CHECKS))
        print(
            name,
            *(
                f"| {step:,} steps: {', '.join(f'{rate:.0%}' for rate in own)}"
                for step, own in zip(steps, rates.T, strict=True)
            ),
        )
