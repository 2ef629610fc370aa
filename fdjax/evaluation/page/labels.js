// The reader's own labels. The browser keeps them, and they are saved as the file that --labels takes.

const LABEL_COLUMNS = ["success", "onset_frame", "category", "mode"];

const givenLabel = (episode) =>
  episode.success === null ? null : Object.fromEntries(LABEL_COLUMNS.map((name) => [name, episode[name]]));
const sameLabel = (a, b) => JSON.stringify(a) === JSON.stringify(b);

// An apostrophe keeps a spreadsheet from running text as a formula.
function csvCell(value) {
  if (typeof value !== "string") return value === null ? "" : Number(value);
  return `"${value.replace(/^(?=\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
}

class Labels {
  constructor(onChange) {
    Object.assign(this, { onChange, edits: new Map(), kept: true });
    this.load();
    addEventListener("storage", () => (this.load(), onChange()));
    addEventListener("beforeunload", (event) => !this.kept && event.preventDefault());
  }

  key(episode) {
    return `fdjax.label.${report.labelKeys[episode.episode_index] ?? `${report.dataset}.${episode.episode_index}`}`;
  }

  // An edit lapses once a report comes with another label than the one that it replaced.
  load() {
    try {
      for (const episode of report.episodes) {
        const edit = JSON.parse(localStorage.getItem(this.key(episode)));
        if (edit && sameLabel(edit.over, givenLabel(episode))) this.edits.set(episode, edit.label);
      }
    } catch {
      // This browser stores nothing, which `set` will say.
    }
  }

  of(episode) {
    return this.edits.has(episode) ? this.edits.get(episode) : givenLabel(episode);
  }

  isEdited(episode) {
    return !sameLabel(this.of(episode), givenLabel(episode));
  }

  // Without an `onset`, a failure keeps the one that it had.
  set(episode, success, onset) {
    const before = success === false && [this.of(episode), givenLabel(episode)].find((label) => label?.success === false);
    const { onset_frame = null, category = "", mode = "" } = before || {};
    const label = success === null ? null : { success, onset_frame: onset ?? onset_frame, category, mode };
    this.edits.set(episode, label);
    try {
      localStorage.setItem(this.key(episode), JSON.stringify({ label, over: givenLabel(episode) }));
    } catch {
      this.kept = false;
    }
    this.onChange();
  }

  name(episode) {
    const label = this.of(episode);
    if (!label) return "no label";
    return label.success ? "success" : `failure${label.onset_frame === null ? "" : ` from frame ${label.onset_frame}`}`;
  }

  describe(episode) {
    const edited = report.episodes.filter((each) => this.isEdited(each)).length;
    const kept = this.kept ? "This browser keeps them." : "This browser cannot keep them, so save before you leave.";
    const next = edited ? ` Changed: ${edited}. ${kept} Give the saved file to --labels for new figures.` : "";
    return (episode ? `This episode: ${this.name(episode)}.` : "") + next;
  }

  save() {
    const shown = report.episodes.map((episode) => [episode.episode_index, this.of(episode)]);
    const rows = [...Object.entries(report.otherLabels), ...shown]
      .filter(([, label]) => label)
      .sort(([a], [b]) => a - b)
      .map(([index, label]) => [index, ...LABEL_COLUMNS.map((name) => csvCell(label[name]))]);
    const text = [["episode_index", ...LABEL_COLUMNS], ...rows].map((row) => `${row.join(",")}\r\n`).join("");
    const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    element("a", { href, download: "labels.csv" }).click();
    this.kept = true;
  }
}
