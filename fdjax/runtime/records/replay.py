"""A saved alarm as one web page that plays it."""

import base64
import json
import math
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..errors import UserError

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>fdjax alarm</title>
<style>
  body { font: 16px system-ui; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
  canvas { width: 28rem; max-width: 100%; margin-right: 1rem; }
  input { width: 100%; }
  .over { color: #b00020; font-weight: bold; }
</style>
<h1 id="reason"></h1>
<div id="views"></div>
<input id="at" type="range" min="0" value="0" aria-label="Frame">
<p><button id="play">Pause</button> <span id="now"></span></p>
<pre id="joints"></pre>
<script>
const clip = CLIP;
const get = id => document.getElementById(id);
const at = get("at");
const row = values => values.map(value => (value?.toFixed(1) ?? "-").padStart(8)).join("");
get("reason").textContent = clip.reason;
at.max = clip.times.length - 1;
const views = Object.entries(clip.frames).map(([name, { side, pixels }]) => {
  const canvas = Object.assign(document.createElement("canvas"), { width: side, height: side, title: name });
  get("views").append(canvas);
  return { side, bytes: atob(pixels), context: canvas.getContext("2d") };
});
function show() {
  const index = Number(at.value), score = clip.scores[index], threshold = clip.thresholds[index];
  for (const { side, bytes, context } of views) {
    const image = context.createImageData(side, side), start = index * side * side * 3;
    image.data.fill(255);
    for (let i = 0; i < side * side * 3; i++) image.data[i + Math.floor(i / 3)] = bytes.charCodeAt(start + i);
    context.putImageData(image, 0, 0);
  }
  const scored = score === null ? "no score" : `${clip.channels[index]} ${score.toPrecision(3)}`;
  const limit = threshold === null ? "" : `, threshold ${threshold.toPrecision(3)}`;
  get("now").textContent = `${(clip.times[index] - clip.time).toFixed(1)} s from alarm: ${scored}${limit}`;
  get("now").className = threshold !== null && score > threshold ? "over" : "";
  get("joints").textContent = `measured ${row(clip.states[index])}\\ncommanded${row(clip.commands[index])}`;
}
let playing = true;
const play = on => { playing = on; get("play").textContent = on ? "Pause" : "Play"; };
get("play").onclick = () => play(!playing);
at.oninput = () => { play(false); show(); };
setInterval(() => {
  if (playing) at.value = (Number(at.value) + 1) % clip.times.length;
  show();
}, PERIOD);
show();
</script>
</html>
"""


def write_page(clip: Path, rate: float) -> Path:
    """Beside the clip."""
    try:
        with safe_open(clip, framework="numpy") as file:
            content = json.loads(file.metadata()["alarm"]) | {"frames": {}}
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
    except SafetensorError:
        raise UserError(f"{clip} is damaged. Choose another alarm.") from None
    for name, tensor in tensors.items():
        if name.startswith("frames."):
            pixels = base64.b64encode(tensor.tobytes()).decode()
            content["frames"][name.removeprefix("frames.")] = {"side": tensor.shape[1], "pixels": pixels}
        else:
            content[name] = _without_nan(tensor.tolist())
    script = json.dumps(content).replace("<", "\\u003c")
    page = clip.with_suffix(".html")
    page.write_text(_PAGE.replace("PERIOD", f"{1000 / rate:.0f}").replace("CLIP", script), encoding="utf-8")
    return page


def _without_nan(values: list | float) -> list | float | None:
    if isinstance(values, list):
        return list(map(_without_nan, values))
    return values if math.isfinite(values) else None
