"""`demo --retry`: a simulated arm loses its cube, goes back and tries again, as an animation."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fdjax.commands.export import export_bundle
from fdjax.runs.folder import RunLike
from fdjax.sim.controller import Observation
from fdjax.sim.perception import Perception
from fdjax.sim.state import Joints
from fdjax.storage.files import atomic

if TYPE_CHECKING:
    from fdjax.runtime import Guard

_FPS, _SIDE, _BAR = 10, 224, 44
_SECONDS, _TRY_SECONDS = 30.0, 7.0
_APPROACH_STEPS = 10
_COLOURS = {"policy": "#1b6e3c", "retry": "#8a5a00", "hold": "#b00020"}


class Retried(NamedTuple):
    animation: Path
    retries: int
    success: bool


def retry_demo(run: RunLike, out: str | Path, seed: int = 0) -> Retried:
    """With the demo's run. Leaves its bundle and retry.gif in the folder `out`."""
    # These load MuJoCo, and say so if it is missing.
    from fdjax.sim.closed_loop import Meddler, SimulatedArm, guarded_steps
    from fdjax.sim.scene import Scene
    from fdjax.sim.suites import demonstrator

    bundle, rng = export_bundle(run, Path(out) / "bundle").folder, np.random.default_rng(seed)
    from fdjax.runtime import Guard, Monitor

    with Scene(fps=_FPS, size=_SIDE, messy=True) as scene, TemporaryDirectory() as records:
        arm, perception, experts = SimulatedArm(scene), Perception(rng), []
        arm.reset(seed)

        def reset_policy() -> None:
            """The script begins at home. After a retry, the arm is past its approach."""
            experts.append(demonstrator(scene, _TRY_SECONDS, rng))
            for _ in range(_APPROACH_STEPS * (len(experts) > 1)):
                policy()

        def policy() -> Joints:
            return experts[-1].act(Observation(scene.state.joints, perception.see(scene.state), scene.render))

        reset_policy()
        with Monitor.load(bundle, records=records) as monitor:
            guard = Guard(monitor, arm, on_alarm="retry", reset_policy=reset_policy, clock=arm.clock)
            meddle, pictures = Meddler(scene, "pulled_out", rng), []
            for _ in guarded_steps(arm, guard, policy, _SECONDS):
                views = np.hstack([scene.render("fixed"), arm.pictures["wrist"]])
                pictures.append(_captioned(views, guard, meddle.struck))
                meddle()
                if guard.driver == "hold":
                    break
        success = scene.outcome()
    with atomic(path := Path(out) / "retry.gif") as partial:
        # With one palette, a frame stores only what has changed.
        palette = Image.fromarray(np.vstack(list(map(np.asarray, pictures[::5])))).quantize(
            48, Image.Quantize.MAXCOVERAGE
        )
        shown = [each.quantize(palette=palette, dither=Image.Dither.NONE) for each in pictures[::-2][::-1]]
        times = [2000 // _FPS] * (len(shown) - 1) + [1500]
        shown[0].save(partial, "GIF", save_all=True, append_images=shown[1:], duration=times, loop=0)
    return Retried(path, guard.retries, success)


def _captioned(views: np.ndarray, guard: "Guard", struck: bool) -> Image.Image:
    first = "The cube was pulled out of the jaws" if struck else "The policy drives"
    caption = {
        "policy": f"The policy tries again (retry {guard.retries})" if guard.retries else first,
        "retry": "Alarm. The arm goes back along its own path",
        "hold": "The arm holds, and waits for a person",
    }[guard.driver]
    picture = Image.new("RGB", (views.shape[1], len(views) + _BAR), _COLOURS[guard.driver])
    picture.paste(Image.fromarray(views), (0, _BAR))
    draw, font, verdict = ImageDraw.Draw(picture), ImageFont.load_default(15), guard.verdict
    draw.text((8, 3), caption, "white", font)
    scored = verdict.score is not None and verdict.threshold is not None
    figures = f"score {verdict.score:.1f}, threshold {verdict.threshold:.1f}" if scored else ""
    draw.text((8, 22), f"SIMULATED     {figures}", "white", font)
    return picture
