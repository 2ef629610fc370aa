// The video, with each camera's heat map over its part.

class Stage {
  constructor() {
    this.video = byId("video");
    this.canvases = report.views.map(() => element("canvas", {}));
    byId("views").append(
      ...report.views.map((name, view) => element("div", {}, this.canvases[view], element("span", {}, name))),
    );
    for (const event of ["loadedmetadata", "seeked"]) this.video.addEventListener(event, () => this.seek());
    this.video.addEventListener("error", () => {
      byId("caption").textContent = "This browser cannot play H.264 video.";
    });
  }

  show(reel) {
    this.reel = reel;
    this.sought = null;
    URL.revokeObjectURL(this.video.src);
    if (reel.video) this.video.src = URL.createObjectURL(reel.video);
    else this.video.removeAttribute("src");
    this.video.hidden = !reel.video;
    this.video.load();
    const widths = reel.video ? reel.widths : report.views.map(() => 1);
    byId("picture").style.setProperty("--aspect", widths.reduce((a, b) => a + b) / (reel.height || 1));
    this.canvases.forEach((canvas, view) => {
      [canvas.height, canvas.width] = reel.grid;
      canvas.parentNode.style.flex = widths[view];
    });
  }

  point(tick) {
    const { reel } = this;
    const step = tick - reel.lead;
    this.tick = tick;
    this.seek();
    const patches = reel.grid[0] * reel.grid[1];
    const size = patches * this.canvases.length;
    const heat = step >= 0 && byId("heat").checked ? reel.heat.slice(step * size, (step + 1) * size) : "";
    this.canvases.forEach((canvas, view) => this.paint(canvas, heat.slice(view * patches, (view + 1) * patches)));
    const alarming = Boolean(reel.alarms?.[step]);
    byId("stage").classList.toggle("alarming", alarming);
    const missing = reel.video ? "" : `No video: ${reel.problem ?? "the run watches precomputed features"}. `;
    const blank = alarming && !/[^0]/.test(heat);
    const meaning = blank ? "No patch is behind this alarm." : "Heat: the patches behind the score.";
    byId("caption").textContent = missing + (heat ? meaning : "");
  }

  // One seek at a time, so that fast scrubbing still shows pictures. The middle of a frame is safe from rounding.
  seek() {
    if (!this.video.readyState || this.video.seeking || this.sought === this.tick) return;
    this.sought = this.tick;
    this.video.currentTime = (this.tick + 0.5) / report.rate;
  }

  paint(canvas, digits) {
    const image = new ImageData(canvas.width, canvas.height);
    [...digits].forEach((digit, patch) => {
      const level = digit / report.heatLevels;
      image.data.set([255, 0, 170, 190 * level ** 2], 4 * patch);
    });
    canvas.getContext("2d").putImageData(image, 0, 0);
  }
}
