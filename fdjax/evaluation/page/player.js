// The selected episode. One tick drives the video, the heat map, the chart and the scrubber.

function story(episode) {
  if (episode.outcome === "unscored") return `It has no score, so nothing is known about it: ${episode.reason}.`;
  const { onset_frame: onset, alarm_frame: first, detection_frame: detection } = episode;
  const kind = [episode.category, episode.mode].filter(Boolean).join(": ");
  const parts = [];
  if (episode.success) parts.push("Succeeded.");
  if (episode.success === false) {
    parts.push(`Failed${kind && ` (${kind})`}${onset === null ? "" : ` from frame ${onset}`}.`);
  }
  const early = onset !== null && first !== null && first < onset;
  if (early) parts.push(`An alarm at frame ${first} came before the onset, and is no detection.`);
  const alarm = early ? detection : first;
  if (alarm !== null) {
    const delay = episode.time_to_alarm === null ? "" : `, ${episode.time_to_alarm.toFixed(1)} s after the onset`;
    parts.push(`Alarm at frame ${alarm}${delay}, from “${episode.channel}”.`);
  } else if (!early) {
    const peak = `The peak is ${number(episode.peak)} at frame ${episode.peak_frame}, from “${episode.channel}”.`;
    parts.push(episode.alarm === false ? `No alarm. ${peak}` : peak);
  }
  if (episode.used_for) {
    const effect = episode.outcome === "excluded" ? ", so it is in no figure" : "";
    parts.push(`The run used this recording for ${episode.used_for}${effect}.`);
  }
  return parts.join(" ");
}

class Player {
  constructor() {
    this.viewer = new Viewer();
    this.chart = new Chart((tick) => this.scrub(tick));
    byId("scrubber").addEventListener("input", (event) => this.scrub(event.target.valueAsNumber));
    byId("heat").addEventListener("change", () => this.point(this.tick));
    byId("play").addEventListener("click", () => (this.clock ? this.pause() : this.play()));
    for (const name of ["onset", "alarm", "peak"]) {
      byId(`to-${name}`).addEventListener("click", () => this.media && this.scrub(tickAt(this.media, this.moments[name])));
    }
  }

  async show(episode) {
    this.pause();
    Object.assign(this, { episode, media: null });
    byId("episode").ariaBusy = "true";
    byId("name").textContent = episode ? `Episode ${episode.episode_index}` : "No episode matches";
    byId("verdict").replaceChildren(episode ? badge(episode.outcome) : "");
    byId("task").textContent = episode?.task ?? "";
    byId("story").textContent = episode ? story(episode) : "Clear the search or the filters.";
    // While the file is being read the wait can be long, and the last episode must not stand in for this one.
    if (document.readyState === "loading") byId("player").hidden = true;
    let media = null;
    try {
      if (episode && episode.outcome !== "unscored") media = await loadMedia(episode.episode_index);
    } catch {
      if (this.episode === episode) byId("story").append(" Its curve and video cannot be read: the file may be cut short.");
    }
    if (this.episode !== episode) return;
    byId("player").hidden = !media;
    if (media) this.open(episode, media);
    byId("episode").ariaBusy = "false";
  }

  open(episode, media) {
    this.media = media;
    const alarm = episode.detection_frame ?? episode.alarm_frame;
    this.moments = { onset: episode.onset_frame, alarm, peak: episode.peak_frame };
    for (const [name, frame] of Object.entries(this.moments)) byId(`to-${name}`).disabled = frame === null;
    byId("scrubber").max = media.frames.length - 1;
    const tick = tickAt(media, alarm ?? episode.onset_frame ?? episode.peak_frame);
    this.viewer.show(media);
    this.chart.show(episode, media, tick);
    this.point(tick);
  }

  scrub(tick) {
    this.pause();
    this.point(tick);
  }

  point(wanted) {
    const { media } = this;
    if (!media) return;
    const tick = (this.tick = clamp(wanted, 0, media.frames.length - 1));
    const [frame, step] = [media.frames[tick], tick - media.lead];
    this.viewer.point(tick);
    this.chart.point(tick);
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
