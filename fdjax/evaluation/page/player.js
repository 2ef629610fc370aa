// The selected episode. One tick drives the video, the heat map, the chart and the scrubber.

class Player {
  constructor(onScrub) {
    this.onScrub = onScrub;
    this.strips = new Strips();
    this.viewer = new Viewer();
    this.chart = new Chart((tick) => this.scrub(tick));
    byId("scrubber").addEventListener("input", (event) => this.scrub(event.target.valueAsNumber));
    byId("heat").addEventListener("change", () => this.point(this.tick));
    byId("play").addEventListener("click", () => (this.clock ? this.scrub(this.tick) : this.play()));
    for (const name of ["onset", "alarm", "peak"]) {
      byId(`to-${name}`).addEventListener("click", () => this.media && this.scrub(tickAt(this.media, this.moments[name])));
    }
  }

  // Without an episode, `absence` has a heading and a sentence.
  async show(episode, frame, absence) {
    this.pause();
    Object.assign(this, { episode, media: null });
    byId("episode").ariaBusy = "true";
    byId("name").textContent = episode ? `Episode ${episode.episode_index}` : absence[0];
    byId("verdict").replaceChildren(episode ? badge(episode.outcome) : "");
    byId("task").textContent = episode?.task ?? "";
    byId("story").textContent = episode ? story(episode) : absence[1];
    // While the file is being read the wait can be long, and the last episode must not stand in for this one.
    if (document.readyState === "loading") byId("player").hidden = true;
    let media = null;
    try {
      if (episode && episode.outcome !== "unscored") media = await loadMedia(episode.episode_index);
    } catch {
      if (this.episode === episode) byId("story").append(" Its curve and video cannot be read: the file may be cut short.");
    }
    if (this.episode !== episode) return;
    byId("player").hidden = byId("details").hidden = !media;
    if (media) this.open(episode, media, frame);
    byId("episode").ariaBusy = "false";
  }

  open(episode, media, frame) {
    this.media = media;
    const alarm = episode.detection_frame ?? episode.alarm_frame;
    this.moments = { onset: episode.onset_frame, alarm, peak: episode.counted_peak_frame };
    for (const [name, frame] of Object.entries(this.moments)) byId(`to-${name}`).disabled = frame === null;
    byId("scrubber").max = media.frames.length - 1;
    const tick = tickAt(media, frame ?? alarm ?? episode.onset_frame ?? episode.peak_frame);
    this.viewer.show(media);
    this.strips.show(media);
    this.chart.show(episode, media, tick);
    this.point(tick);
  }

  scrub(tick) {
    this.pause();
    this.point(tick);
    if (this.media) this.onScrub();
  }

  get frame() {
    return this.media?.frames[this.tick];
  }

  point(wanted) {
    const { media } = this;
    if (!media) return;
    const tick = (this.tick = clamp(wanted, 0, media.frames.length - 1));
    const [frame, step] = [media.frames[tick], tick - media.lead];
    this.viewer.point(tick);
    this.chart.point(tick);
    this.strips.point(tick);
    byId("scrubber").value = tick;
    byId("scrubber").ariaValueText = `frame ${frame}`;
    const score = step < 0 ? ["no score yet"] : [`score ${number(media.scores[step])}`, media.channels[step]];
    if (step >= 0 && media.levels) score.splice(1, 0, `threshold ${number(media.levels[step])}`);
    if (step >= 0 && media.progress) score.push(`progress ${percent(media.progress[step])}${media.done[step] ? ", done" : ""}`);
    byId("reading").textContent = [`Frame ${frame}`, `${(frame / media.fps).toFixed(1)} s`, ...score].join(" · ");
  }

  play() {
    if (!this.media) return;
    const last = this.media.frames.length - 1;
    const [start, began] = [this.tick === last ? 0 : this.tick, performance.now()];
    const advance = () => {
      const tick = start + Math.floor(((performance.now() - began) / 1000) * report.rate);
      if (tick !== this.tick) this.point(tick);
      if (tick >= last) this.pause();
      else this.clock = requestAnimationFrame(advance);
    };
    byId("play").textContent = "Pause";
    advance();
  }

  pause() {
    cancelAnimationFrame(this.clock);
    this.clock = null;
    byId("play").textContent = "Play";
  }
}
