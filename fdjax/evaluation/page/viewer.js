// The video, with each camera's heat map over its part.

class Viewer {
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

  show(media) {
    this.media = media;
    this.sought = null;
    URL.revokeObjectURL(this.video.src);
    if (media.video) this.video.src = URL.createObjectURL(media.video);
    else this.video.removeAttribute("src");
    this.video.hidden = !media.video;
    this.video.load();
    const widths = media.video ? media.widths : report.views.map(() => 1);
    byId("picture").style.setProperty("--aspect", widths.reduce((a, b) => a + b) / (media.height || 1));
    this.canvases.forEach((canvas, view) => {
      [canvas.height, canvas.width] = media.grid;
      canvas.parentNode.style.flex = widths[view];
    });
  }

  point(tick) {
    const { media } = this;
    const step = tick - media.lead;
    this.tick = tick;
    this.seek();
    const patches = media.grid[0] * media.grid[1];
    const size = patches * this.canvases.length;
    const heat = step >= 0 && byId("heat").checked ? media.heat.slice(step * size, (step + 1) * size) : "";
    this.canvases.forEach((canvas, view) => this.paint(canvas, heat.slice(view * patches, (view + 1) * patches)));
    const alarming = Boolean(media.alarms?.[step]);
    byId("viewer").classList.toggle("alarming", alarming);
    const missing = media.video ? "" : `No video: ${media.problem ?? "the run watches precomputed features"}. `;
    const blank = alarming ? "No part of the picture is behind this alarm." : "";
    const meaning = /[2-9]/.test(heat) ? "Pink marks the parts of the picture that raise the score." : blank;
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
