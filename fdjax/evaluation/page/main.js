// Joins the list, the player, the address and the keyboard.

const player = new Player();
const list = new List((episode) => {
  player.show(episode);
  if (episode) history.replaceState(null, "", `#episode-${episode.episode_index}`);
});

const linked = () => report.episodes.find((episode) => location.hash === `#episode-${episode.episode_index}`);
list.select(linked() ?? report.episodes.find((episode) => episode.outcome !== "unscored") ?? report.episodes[0]);
addEventListener("hashchange", () => {
  const episode = linked();
  if (!episode || episode === list.selected) return;
  if (!list.shown.includes(episode)) list.reset();
  list.select(episode);
});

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
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("select")) return;
  if (key === " " && target.matches("button, [type=checkbox]")) return;
  const action = (target === byId("search") ? SEARCH_KEYS : target === list.box ? LIST_KEYS : KEYS)[key];
  if (!action) return;
  event.preventDefault();
  action(event);
});
