// Joins the list, the player, the labels, the address and the keyboard.

let addressing;
// Browsers refuse to change the address as often as a drag would.
function address(frame) {
  clearTimeout(addressing);
  const hash = `#episode-${list.selected.episode_index}${frame === undefined ? "" : `-frame-${frame}`}`;
  if (frame === undefined) history.replaceState(null, "", hash);
  else addressing = setTimeout(() => history.replaceState(null, "", hash), 150);
}

const showLabel = () => (byId("label").textContent = labels.describe(list.selected));
const labels = new Labels(() => (showLabel(), list.draw()));
const player = new Player(() => address(player.frame));
const list = new List((episode, link) => {
  const absence = link
    ? [`There is no episode ${link.id} in this report`, "Choose one from the list."]
    : ["No episode matches", "Clear the search or the filters."];
  clearTimeout(addressing);
  player.show(episode, link?.frame, absence).then(() => link && byId("episode").scrollIntoView());
  if (episode && !link) address();
  showLabel();
}, labels);

function followLink() {
  const [, id, frame] = /^#episode-(\d+)(?:\D+(\d+))?/.exec(location.hash) ?? [];
  if (id === undefined) return false;
  const episode = report.episodes.find((each) => each.episode_index === Number(id));
  const hash = location.hash;
  if (episode && !list.shown.includes(episode)) list.reset();
  history.replaceState(null, "", hash);
  list.select(episode, { id, frame: frame && Number(frame) });
  return true;
}

if (!followLink()) list.select(report.episodes.find((episode) => episode.outcome !== "unscored") ?? report.episodes[0]);
addEventListener("hashchange", followLink);

const LABELLING = {
  success: () => labels.set(list.selected, true),
  failure: () => labels.set(list.selected, false),
  onset: () => player.media && labels.set(list.selected, false, player.frame),
  clear: () => labels.set(list.selected, null),
};
for (const [name, act] of Object.entries(LABELLING)) {
  byId(`label-${name}`).addEventListener("click", () => list.selected && act());
}
byId("label-save").addEventListener("click", () => labels.save());

// A control that the pointer has used gives the keys back. One that was reached with Tab keeps them.
let pointing = false;
addEventListener("pointerdown", () => (pointing = true));
addEventListener("click", () => pointing && document.activeElement.matches("button, [type=checkbox]") && document.activeElement.blur());
addEventListener("change", ({ target }) => pointing && target.matches("select") && target.blur());

for (const button of document.querySelectorAll("[data-mode]")) {
  button.addEventListener("click", () => {
    list.reset(JSON.stringify(JSON.parse(button.dataset.mode)));
    document.querySelector("main").scrollIntoView();
    list.box.focus();
  });
}

const KEYS = {
  j: () => list.move(1),
  k: () => list.move(-1),
  ArrowRight: (event) => player.scrub(player.tick + (event.shiftKey ? 10 : 1)),
  ArrowLeft: (event) => player.scrub(player.tick - (event.shiftKey ? 10 : 1)),
  " ": () => byId("play").click(),
  o: () => byId("to-onset").click(),
  a: () => byId("to-alarm").click(),
  p: () => byId("to-peak").click(),
  h: () => byId("heat").click(),
  s: () => byId("label-success").click(),
  f: () => byId("label-failure").click(),
  n: () => byId("label-onset").click(),
  u: () => byId("label-clear").click(),
  w: () => byId("label-save").click(),
  "/": () => byId("search").focus(),
};
const LIST_KEYS = {
  ...KEYS,
  ArrowDown: KEYS.j,
  ArrowUp: KEYS.k,
  Home: () => list.move(-Infinity),
  End: () => list.move(Infinity),
};
const SEARCH_KEYS = { Enter: () => list.box.focus(), ArrowDown: () => list.box.focus() };

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "Tab") pointing = false;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === " " && target.matches("button, [type=checkbox]")) return;
  const action = (target === byId("search") ? SEARCH_KEYS : target === list.box ? LIST_KEYS : KEYS)[key];
  if (!action) return;
  event.preventDefault();
  action(event);
});
