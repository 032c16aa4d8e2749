// The graphs before and after, side by side. Each has one node a row, and its edges in lanes beside
// the rows, as a version history does: that takes linear time, and leaves room for long names.

const ROW = 26, BAND = 40 * ROW, MARGIN = 18, LANE = 13, MOST_GUTTER = 130, RIBBON = 56, KERNEL_WIDTH = 350;

// A node keeps its lane until its last reader, which takes over the lowest lane that it frees.
function assignLanes(nodes) {
  const lastReader = nodes.map((_, index) => index);
  nodes.forEach((node, index) => node.from.forEach((source) => (lastReader[source] = index)));
  const busyUntil = [];
  return nodes.map((node, index) => {
    const free = busyUntil.findIndex((end) => end <= index);
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = lastReader[index];
    return lane;
  });
}

function gutter(nodes) {
  const lanes = assignLanes(nodes), count = largest(lanes, 0) + 1;
  const step = Math.min(LANE, MOST_GUTTER / count);
  return { offsets: lanes.map((lane) => 5 + lane * step), width: count * step + 8 };
}

function drawLanes(nodes, xs, ys, dot) {
  const edges = nodes.flatMap((node, to) => node.from.map((from) =>
    `M${xs[from]} ${ys[from]}V${ys[to] - ROW * 0.7}Q${xs[from]} ${ys[to]} ${xs[to]} ${ys[to]}`));
  const dots = nodes.map((node, at) => svg("circle", { cx: xs[at], cy: ys[at], r: 4.5, ...dot(node, at) }));
  return [svg("path", { class: "edges", d: edges.join("") }), dots];
}

// Each kernel is level with the middle of its last run of ops, as far as their order allows.
function kernelHeights(rows, rowYs) {
  const own = data.kernels.map(() => []);
  rows.forEach(({ kernels: [kernel] }, at) => {
    if (kernel === undefined) return;
    if (own[kernel].at(-1) < rowYs[at] - 2 * ROW) own[kernel] = [];
    own[kernel].push(rowYs[at]);
  });
  const wanted = own.map((ys) => ys[ys.length >> 1] ?? Infinity);
  // One that runs before its place in the program must not push all the others down.
  for (let at = wanted.length - 2; at >= 0; at--) wanted[at] = Math.min(wanted[at], wanted[at + 1] - ROW);
  let last = MARGIN - ROW;
  return wanted.map((y) => (last = Math.max(last + ROW, Number.isFinite(y) ? y : 0)));
}

function opText(row) {
  const ops = row.ops.length > 3 ? `${row.ops[0]} … ${row.ops.at(-1)}` : row.ops.join(", ");
  return [
    html("b", {}, ops || "input"),
    html("span", { class: "name" }, html("bdi", { class: row.isRemoved ? "removed" : "" }, row.names.join(", "))),
    html("small", {}, row.isOutput && "output ", row.type),
  ];
}

function kernelText(kernel, index) {
  const note = [
    kernel.refusal && "not fused",
    kernel.within !== null ? `in ${kernel.within}` : data.profile && micros(data.profile.times[index]),
  ];
  return [html("b", {}, `${index}`), html("span", {}, kernel.label), html("small", {}, note.filter(Boolean).join(" · "))];
}

// Returns the elements that stand for each row and each kernel.
function drawGraph(rows, chooseRow, chooseKernel) {
  const left = gutter(rows), right = gutter(data.kernels);
  const width = Math.max(byId("graph").clientWidth, 720);
  const kernelX = width - MARGIN - KERNEL_WIDTH, lanesX = kernelX - right.width;
  const rowX = MARGIN + left.width, rowEnd = lanesX - RIBBON;
  const rowYs = rows.map((_, at) => MARGIN + at * ROW), kernelYs = kernelHeights(rows, rowYs);

  const ribbons = data.kernels.map(() => []);
  rows.forEach((row, at) => row.kernels.slice(0, 1).forEach((kernel) => {
    const middle = rowEnd + RIBBON / 2, [from, to] = [rowYs[at], kernelYs[kernel]];
    ribbons[kernel].push(`M${rowEnd} ${from}C${middle} ${from} ${middle} ${to} ${lanesX - 3} ${to}`);
  }));
  const paths = ribbons.map((own, at) => svg("path", { class: "ribbon", style: colour(at), d: own.join("") }));
  const opDot = (row) => (row.kernels.length ? { style: colour(row.kernels[0]) } : { class: "hollow" });
  const height = largest([...rowYs, ...kernelYs], 0) + MARGIN;
  const drawing = svg("svg", { width, height },
    paths,
    drawLanes(rows, left.offsets.map((x) => MARGIN + x), rowYs, opDot),
    drawLanes(data.kernels, right.offsets.map((x) => lanesX + x), kernelYs, (_, at) => ({ style: colour(at) })));

  // Rows lie in bands, and the browser lays out only the bands that are in sight.
  const bands = [], top = MARGIN - ROW / 2;
  const box = (kind, kernel, x, y, boxWidth, onclick, text) => {
    const at = Math.floor((y - top) / BAND), start = top + at * BAND;
    bands[at] ??= html("div", { class: "band", style: `top: ${start}px; width: ${width}px; height: ${Math.min(BAND, height - start)}px` });
    const style = `${colour(kernel)} left: ${x}px; top: ${y - start - 11}px; width: ${boxWidth}px`;
    return bands[at].appendChild(html("div", { class: `row ${kind}`, onclick, style }, text));
  };
  const rowBoxes = rows.map((row, at) =>
    box("op", row.kernels[0], rowX, rowYs[at], rowEnd - rowX, () => chooseRow(at), opText(row)));
  const kernelBoxes = data.kernels.map((kernel, at) =>
    box("kernel", at, kernelX, kernelYs[at], KERNEL_WIDTH, () => chooseKernel(at), kernelText(kernel, at)));
  replace(byId("graph"), drawing, bands);
  return { rowBoxes, kernelBoxes, ribbons: paths };
}

