// The score over time, with the threshold, the onset, the alarms, any progress, and a cursor.

function roundValues(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
}

function valueRange(media) {
  const values = [...media.scores, ...(media.levels ?? [])].filter((value) => value !== null);
  if (!values.length) return [0, 1];
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const room = (high - low || Math.abs(high) || 1) * 0.08;
  return [low - room, high + room];
}

class Chart {
  constructor(onScrub) {
    this.svg = byId("chart");
    const scrub = (event) => {
      const place = event.clientX - this.svg.getBoundingClientRect().left;
      const distances = this.media.frames.map((frame) => Math.abs(this.x(frame) - place));
      onScrub(distances.reduce((best, distance, tick) => (distance < distances[best] ? tick : best), 0));
    };
    // A finger may mean to scroll, so it seeks only with a tap or once it has gone sideways.
    let start, seeking;
    this.svg.addEventListener("pointerdown", (event) => {
      this.svg.setPointerCapture(event.pointerId);
      [start, seeking] = [event, event.pointerType === "mouse"];
      if (seeking) scrub(event);
    });
    this.svg.addEventListener("pointermove", (event) => {
      if (!this.svg.hasPointerCapture(event.pointerId)) return;
      seeking ||= Math.abs(event.clientX - start.clientX) > 10 + Math.abs(event.clientY - start.clientY);
      if (seeking) scrub(event);
    });
    this.svg.addEventListener("click", scrub);
    new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width) this.show(this.episode, this.media, this.tick);
    }).observe(this.svg);
  }

  show(episode, media, tick) {
    Object.assign(this, { episode, media });
    const { width, height } = this.svg.getBoundingClientRect();
    const [left, right, top, bottom] = [50, width - (media.progress ? 44 : 12), 22, height - 22];
    const [first, last] = [media.frames[0], Math.max(media.frames.at(-1), episode.onset_frame ?? 0)];
    const [low, high] = valueRange(media);
    this.box = { left, right, top, bottom };
    this.x = (frame) => left + ((frame - first) / (last - first || 1)) * (right - left);
    this.y = (value) => bottom - ((value - low) / (high - low)) * (bottom - top);
    this.cursor = shape("path", { class: "cursor" });
    this.dot = shape("circle", { r: 5 });
    this.svg.replaceChildren(
      ...roundValues(low, high, 6).flatMap((value) => [
        shape("path", { class: "grid", d: `M${left} ${this.y(value)}H${right}` }),
        this.label("tick", left - 8, this.y(value) + 4, "end", number(value)),
      ]),
      ...roundValues(first / media.fps, Math.max(last, first + 1) / media.fps, width / 80).map((time) =>
        this.label("tick", this.x(time * media.fps), height - 5, "middle", `${number(time)} s`),
      ),
      ...(media.progress ? this.progress() : []),
      ...this.curves(),
      ...this.marks(),
      this.cursor,
      this.dot,
    );
    this.point(tick);
  }

  point(tick) {
    this.tick = tick;
    const x = this.x(this.media.frames[tick]);
    const score = this.media.scores[tick - this.media.lead] ?? null;
    this.cursor.setAttribute("d", `M${x} ${this.box.top}V${this.box.bottom}`);
    filled(this.dot, { cx: x, cy: this.y(score ?? 0), visibility: score === null ? "hidden" : "visible" }, []);
  }

  curves() {
    const { scores, levels, alarms, frames, lead } = this.media;
    const { left, right, top, bottom } = this.box;
    const at = (step) => this.x(frames[step + lead]);
    const path = (name, values, piece) => shape("path", { class: name, d: values.map(piece).join("") });
    const line = (name, values) =>
      path(name, values, (value, step) => {
        if (value === null) return "";
        const point = `${at(step)} ${this.y(value)}`;
        return (values[step - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
      });
    const until = (step) => (step + 1 < scores.length ? at(step + 1) : right);
    return [
      path("alarming", alarms ?? [], (on, step) => (on ? `M${at(step)} ${top}H${until(step)}V${bottom}H${at(step)}Z` : "")),
      ...(levels ? [line("threshold", levels)] : []),
      line("score", scores),
      path("broken", scores, (score, step) => (score === null ? `M${at(step) - 3} ${top + 2}l6 6m0 -6l-6 6` : "")),
      ...(levels ? [this.label("threshold", left + 2, this.y(levels[0]) - 6, "start", "threshold")] : []),
    ];
  }

  // On an axis of its own, at the right. The line is thick where the task is done.
  progress() {
    const { progress, done, frames, lead } = this.media;
    const { right, top, bottom } = this.box;
    const y = (value) => bottom - value * (bottom - top);
    const line = (name, shown) => {
      const pieces = progress.map((value, step) => {
        const point = `${this.x(frames[step + lead])} ${y(value)}`;
        return !shown(step) ? "" : step && shown(step - 1) ? `L${point}` : `M${point}h0`;
      });
      return shape("path", { class: name, d: pieces.join("") });
    };
    return [
      line("progress", (step) => progress[step] !== null),
      line("progress done", (step) => done[step]),
      ...[0, 0.5, 1].map((value) => this.label("progress", right + 6, y(value) + 4, "start", percent(value))),
      this.label("progress", right - 2, bottom - 6, "end", "progress"),
    ];
  }

  marks() {
    const { onset_frame: onset, alarm_frame: first, detection_frame: detection } = this.episode;
    const { left, right, top, bottom } = this.box;
    const early = onset !== null && first !== null && first < onset;
    const marks = [
      ["early", early ? first : null, "early alarm"],
      ["onset", onset, "onset"],
      ["alarm", early ? detection : first, "alarm"],
    ].filter(([, frame]) => frame !== null);
    // The labels are centred on their lines, and pushed apart where they would collide.
    const widths = marks.map(([, , text]) => text.length * 6 + 10);
    let free = left - 20;
    return marks.flatMap(([name, frame, text], index) => {
      const needed = widths.slice(index).reduce((a, b) => a + b);
      const start = clamp(this.x(frame) - widths[index] / 2, free, right + 12 - needed);
      free = start + widths[index];
      return [
        shape("path", { class: name, d: `M${this.x(frame)} ${top - 3}V${bottom}` }),
        this.label(name, start + widths[index] / 2, top - 9, "middle", text),
      ];
    });
  }

  label(name, x, y, anchor, text) {
    return shape("text", { class: name, x, y, "text-anchor": anchor }, text);
  }
}
