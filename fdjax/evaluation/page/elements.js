// The report's index, and ways to make elements. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("index").textContent);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const element = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("chart").namespaceURI, tag), attributes, children);

const badge = (outcome) => element("span", { class: `badge ${outcome}` }, report.outcomes[outcome]);
const number = (value) => (value === null ? "not finite" : String(Number(value.toPrecision(4))));
const percent = (value) => (value === null ? "not finite" : `${Math.round(100 * value)}%`);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
