"use strict";
const byId = (id) => document.getElementById(id);
const DRIVERS = {
  policy: "The policy drives",
  hold: "Holding the arm",
  retry: "Going back to retry",
  person: "A person drives",
};
const SHOWN_SCORES = 150;
const scores = [];

const send = (name) => fetch(name, { method: "POST" }).catch(lost);

function lost() {
  byId("status").textContent = "No connection to the robot. These buttons do nothing.";
  byId("status").dataset.state = "lost";
}

function addButtons(orders) {
  for (const { name, key, title } of orders) {
    const button = Object.assign(document.createElement("button"), { name });
    button.textContent = `${title} (${key.trim() || "space"})`;
    button.onclick = () => send(name);
    byId("orders").append(button);
  }
  // Space must stop the arm, and never press the button that has the focus.
  onkeyup = (event) => { if (event.key === " ") event.preventDefault(); };
  onkeydown = (event) => {
    const order = orders.find(({ key }) => key === event.key);
    if (!order || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    if (!event.repeat) send(order.name);
  };
}

function drawView(canvas, { name, width, height, pixels }, heat, strength) {
  Object.assign(canvas, { width, height, title: name });
  const context = canvas.getContext("2d"), image = context.createImageData(width, height), bytes = atob(pixels);
  image.data.fill(255);
  for (let at = 0; at < bytes.length; at++) image.data[at + Math.floor(at / 3)] = bytes.charCodeAt(at);
  context.putImageData(image, 0, 0);
  heat?.forEach((row, y) => row.forEach((value, x) => {
    context.fillStyle = `rgb(255 0 160 / ${0.6 * strength * value ** 2})`;
    context.fillRect(x * width / row.length, y * height / heat.length, width / row.length, height / heat.length);
  }));
}

function drawChart() {
  const canvas = byId("chart"), context = canvas.getContext("2d");
  const top = 1.1 * Math.max(...scores.flatMap(({ score, threshold }) => [score, threshold ?? 0]));
  context.clearRect(0, 0, canvas.width, canvas.height);
  for (const [name, colour] of [["threshold", "#d33"], ["score", "#38c"]]) {
    Object.assign(context, { strokeStyle: colour, lineWidth: 2 });
    context.beginPath();
    scores.forEach((point, at) => context.lineTo(at * canvas.width / SHOWN_SCORES, canvas.height * (1 - point[name] / top)));
    context.stroke();
  }
}

function show(state) {
  const { score, threshold, driver } = state, idle = driver === "policy" && !state.watching;
  if (!byId("orders").children.length) addButtons(state.orders);
  const rollout = state.rollout === null ? "" : `. Rollout ${state.rollout}`;
  const retries = state.retries ? `, retry ${state.retries}` : "";
  byId("status").textContent = (idle ? "Between episodes" : DRIVERS[driver]) + rollout + retries;
  byId("status").dataset.state = idle ? "idle" : driver;
  document.querySelector("[name=retry]").disabled = !state.canRetry;
  for (const name of ["reason", "about", "said"]) byId(name).textContent = state[name];
  const limit = threshold === null ? "" : `, ${state.provisional ? "provisional " : ""}threshold ${threshold.toPrecision(3)}`;
  byId("score").textContent = score === null ? "No score yet." : `Score ${score.toPrecision(3)}${limit}. Highest channel: ${state.channel}.`;
  if (score !== null && scores.at(-1)?.time !== state.time) {
    scores.push({ score, threshold, time: state.time });
    scores.splice(0, scores.length - SHOWN_SCORES);
    drawChart();
  }
  // On the way back and in a person's hands, the last heat is of another picture.
  const strength = idle || ["retry", "person"].includes(driver) ? 0 : Math.min(score / threshold, 1) ** 2 || 0;
  state.views.forEach((view, camera) => {
    const canvas = byId("views").children[camera] ?? byId("views").appendChild(document.createElement("canvas"));
    if (view) drawView(canvas, view, state.heat?.[camera], strength);
  });
}

async function poll() {
  try {
    show(await (await fetch("state", { signal: AbortSignal.timeout(3000) })).json());
  } catch {
    lost();
  }
  setTimeout(poll, 150);
}
poll();
