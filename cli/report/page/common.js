"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes, so no name is ever read as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const replace = (node, ...children) => (node.replaceChildren(), fill(node, {}, children));

// Each kernel has one colour everywhere. The golden angle keeps neighbours apart.
const colour = (kernel) =>
  `--own: ${kernel === undefined ? "var(--edge)" : `hsl(${(215 + kernel * 137.5) % 360} 62% var(--tone))`};`;

function bytes(count) {
  const unit = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, size]) => count >= size);
  return unit ? `${(count / unit[1]).toFixed(1)} ${unit[0]}` : `${count} B`;
}
const micros = (time) => `${time.toFixed(1)} µs`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const largest = (numbers, least) => numbers.reduce((a, b) => Math.max(a, b), least);
const replayTime = () => data.profile.times.reduce((a, b) => a + b, 0);

const ruleNames = Object.entries(data.rules).map(([rule, names]) => [rule, new Set(names)]);
const rulesOf = (names) =>
  ruleNames.filter(([, own]) => names.some((name) => own.has(name))).map(([rule]) => rule);

