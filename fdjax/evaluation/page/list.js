// The list of episodes, its filters and its search. Only the rows in view are in the document.

const ROW_HEIGHT = 48;
const SPARE_ROWS = 8;

const modeKey = (episode) => (episode.success === false ? JSON.stringify([episode.category, episode.mode]) : null);

// A number finds that episode, also as “Episode 12”. Any other word is looked for in the episode's text.
function matches(episode, words) {
  const { task, policy, category, mode, channel, reason, outcome } = episode;
  const text = [task, policy, category, mode, channel, reason, report.outcomes[outcome]].join(" ").toLowerCase();
  const id = /^(?:episode|ep)?[ #-]*(\d+)$/.exec(words.join(" "));
  if (id) return episode.episode_index === Number(id[1]);
  return words.every((word) => text.includes(word));
}

function fillFilter(select, all, keys, nameOf) {
  const counts = new Map();
  for (const key of keys) counts.set(key, (counts.get(key) ?? 0) + 1);
  select.append(new Option(all, ""), ...[...counts].map(([key, count]) => new Option(`${nameOf(key)} (${count})`, key)));
  select.disabled = !counts.size;
}

class List {
  constructor(onSelect, labels) {
    Object.assign(this, { onSelect, labels, box: byId("list"), shown: report.episodes });
    const outcomes = report.episodes.map((episode) => episode.outcome);
    const modes = report.episodes.map(modeKey).filter(Boolean).sort();
    fillFilter(byId("outcome"), "All outcomes", outcomes, (key) => report.outcomes[key]);
    fillFilter(byId("mode"), "All modes", modes, (key) => JSON.parse(key).filter(Boolean).join(": ") || "(no mode)");
    for (const id of ["search", "outcome", "mode"]) byId(id).addEventListener("input", () => this.filter());
    this.box.addEventListener("scroll", () => this.draw());
    this.box.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (row) this.select(this.shown[row.getAttribute("aria-posinset") - 1]);
    });
    new ResizeObserver(() => this.draw()).observe(this.box);
  }

  // Clears every filter but `mode`.
  reset(mode = "") {
    byId("search").value = byId("outcome").value = "";
    byId("mode").value = mode;
    this.filter();
  }

  filter() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const [outcome, mode] = [byId("outcome").value, byId("mode").value];
    this.shown = report.episodes.filter(
      (episode) =>
        (!outcome || episode.outcome === outcome) && (!mode || modeKey(episode) === mode) && matches(episode, words),
    );
    this.select(this.shown.includes(this.selected) ? this.selected : this.shown[0]);
  }

  move(by) {
    this.select(this.shown[clamp(this.shown.indexOf(this.selected) + by, 0, this.shown.length - 1)]);
  }

  // A `link` is shown even if its episode is the selected one, or is absent.
  select(episode, link) {
    const changed = episode !== this.selected || link;
    this.selected = episode;
    byId("shown").textContent = `${this.shown.length} of ${report.episodes.length} episodes, the most suspect first`;
    byId("rows").style.height = `${this.shown.length * ROW_HEIGHT}px`;
    const top = this.shown.indexOf(episode) * ROW_HEIGHT;
    this.box.scrollTop = clamp(this.box.scrollTop, top + ROW_HEIGHT - this.box.clientHeight, top);
    this.box.setAttribute("aria-activedescendant", episode ? `row-${episode.episode_index}` : "");
    this.draw();
    if (changed) this.onSelect(episode, link);
  }

  draw() {
    const first = Math.max(Math.floor(this.box.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const count = Math.ceil(this.box.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const rows = this.shown.slice(first, first + count).map((episode, index) => this.row(episode, first + index));
    byId("rows").replaceChildren(...rows);
  }

  row(episode, place) {
    const row = element(
      "div",
      {
        id: `row-${episode.episode_index}`,
        class: "row",
        role: "option",
        "aria-selected": episode === this.selected,
        "aria-posinset": place + 1,
        "aria-setsize": this.shown.length,
      },
      element("b", {}, `Episode ${episode.episode_index}`),
      badge(episode.outcome),
      this.labels.isEdited(episode)
        ? element("small", { class: "yours" }, `Yours: ${this.labels.name(episode)}`)
        : element("small", {}, episode.reason ?? (episode.mode || episode.task)),
      element("small", {}, episode.outcome === "unscored" ? "" : `peak ${number(episode.counted_peak)}`),
    );
    Object.assign(row.style, { top: `${place * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
    return row;
  }
}
