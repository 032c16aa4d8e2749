// What is shown and chosen.

let rows, drawn, chosenKernel;
const actions = { chooseKernel, find };

function mark(kernels, row) {
  document.querySelectorAll(".chosen").forEach((node) => node.classList.remove("chosen"));
  const own = kernels.flatMap((at) =>
    [drawn.kernelBoxes[at], drawn.ribbons[at], ...document.querySelectorAll(`[data-kernel="${at}"]`)]);
  const isChosen = (_, at) => (row === undefined ? rows[at].kernels.includes(kernels[0]) : at === row);
  [...own, ...drawn.rowBoxes.filter(isChosen)].forEach((node) => node.classList.add("chosen"));
}

function show(details) {
  replace(byId("details"), details ? [link("Overview", chooseNothing), details] : overview(actions));
  byId("details").scrollTop = 0;
}

function chooseNothing() {
  chosenKernel = undefined;
  mark([]);
  show();
}

function chooseKernel(at) {
  chosenKernel = at;
  mark([at]);
  show(kernelDetails(at, actions));
  drawn.kernelBoxes[at].scrollIntoView({ block: "nearest" });
}

function chooseRow(at) {
  chosenKernel = undefined;
  mark(rows[at].kernels, at);
  show(rowDetails(rows[at], actions));
}

// Marks what matches, and returns it.
function search() {
  const query = byId("search").value.trim().toLowerCase();
  const has = (...lists) => query !== "" && lists.flat().some((text) => text.toLowerCase().includes(query));
  const found = [
    ...drawn.rowBoxes.filter((box, at) =>
      box.classList.toggle("found", has(rows[at].names, rows[at].ops, rulesOf(rows[at].names)))),
    ...drawn.kernelBoxes.filter((box, at) => box.classList.toggle("found", has(data.kernels[at].label))),
  ];
  byId("found").textContent = query ? `${found.length} found` : "";
  return found;
}

let matchesSeen = 0;
function nextMatch() {
  const found = search();
  found[matchesSeen++ % found.length]?.scrollIntoView({ block: "center" });
}

function find(text) {
  byId("search").value = text;
  matchesSeen = 0;
  nextMatch();
}

function draw() {
  drawn = drawGraph(rows, chooseRow, chooseKernel);
  search();
  if (chosenKernel !== undefined) mark([chosenKernel]);
}

function chooseStage(stage) {
  for (const id of ["written", "rewritten"]) byId(id).setAttribute("aria-pressed", id === stage);
  rows = data[stage];
  draw();
  if (chosenKernel !== undefined) chooseKernel(chosenKernel);
}

function drawHeader() {
  document.title = `${data.title} - graphshot report`;
  byId("title").textContent = data.title;
  const family = data.members > 1 && `the first of ${data.members} shapes`;
  byId("subtitle").textContent = [data.inputs, family, data.precision, data.target].filter(Boolean).join(" · ");
  const figures = {
    "ops in": `${data.opCount}`,
    "kernels out": `${data.kernelCount}`,
    weights: bytes(data.weightBytes),
    arena: bytes(data.arena.bytes),
    ...(data.error !== null && { "error on samples": data.error.toExponential(1) }),
    ...(data.estimate && { estimate: micros(data.estimate) }),
    ...(data.profile && { replay: micros(replayTime()) }),
  };
  replace(byId("figures"), Object.entries(figures).map(([name, figure]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, figure))));
}

byId("written").onclick = () => chooseStage("written");
byId("rewritten").onclick = () => chooseStage("rewritten");
byId("search").oninput = (event) => find(event.target.value);
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") nextMatch();
};
byId("graph").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key], next = (chosenKernel ?? -1) + step;
  if (!(next in data.kernels)) return;
  event.preventDefault();
  chooseKernel(next);
};
onresize = draw;

drawHeader();
drawCharts(chooseKernel);
chooseStage("written");
show();
