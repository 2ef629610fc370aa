// A small curve for every channel and every joint, with its value at the present tick.

class Strips {
  show(media) {
    const known = (values) => values.filter((value) => value !== null);
    const most = (values) => known(values).reduce((a, b) => Math.max(a, b), -Infinity);
    const highest = Math.max(1.2, ...media.channelLevels.map(([, values]) => most(values)));
    this.media = media;
    this.all = [];
    const strip = (name, values, lead, low, high) => {
      const y = (value) => 38 - (36 * (Math.max(value, low) - low)) / (high - low || 1);
      const pieces = values.map((value, at) => {
        return value === null ? "" : `${(values[at - 1] ?? null) === null ? "M" : "L"}${at + lead} ${y(value)}`;
      });
      const [now, reading, last] = [shape("path", { class: "now" }), element("span", {}), media.frames.length - 1];
      const box = { viewBox: `0 0 ${last || 1} 40`, preserveAspectRatio: "none", "aria-hidden": true };
      const usual = lead ? [shape("path", { class: "usual", d: `M0 ${y(1)}H${last}` })] : [];
      const figure = element(
        "figure",
        {},
        element("figcaption", {}, element("span", {}, name), reading),
        shape("svg", box, ...usual, shape("path", { d: pieces.join("") }), now),
      );
      this.all.push({ name, values, lead, now, reading, figure });
      return figure;
    };
    const range = (values) => [-most(known(values).map((value) => -value)), most(values)];
    byId("channels").replaceChildren(...media.channelLevels.map((pair) => strip(...pair, media.lead, 0, highest)));
    byId("joints").replaceChildren(...media.joints.map(([name, values]) => strip(name, values, 0, ...range(values))));
  }

  point(tick) {
    for (const { name, values, lead, now, reading, figure } of this.all) {
      now.setAttribute("d", `M${tick} 0V40`);
      reading.textContent = tick < lead ? "" : number(values[tick - lead]);
      figure.classList.toggle("top", name === this.media.channels[tick - this.media.lead]);
    }
  }
}
