// The arena and the timeline. Each bar belongs to one kernel.

function chart({ id, title, note, width, height, ends, bars }, choose) {
  const rectangles = bars.map(({ kernel, tip, ...place }) =>
    svg("rect", { ...place, "data-kernel": kernel, style: colour(kernel), onclick: () => choose(kernel) },
      svg("title", {}, `${kernel} ${data.kernels[kernel].label}: ${tip}`)));
  return html("section", { id },
    html("h2", {}, `${title} `, html("small", {}, note)),
    svg("svg", { viewBox: `0 0 ${width || 1} ${height || 1}`, preserveAspectRatio: "none" }, rectangles),
    html("div", { class: "axis" }, ends.map((end) => html("small", {}, end))));
}

function arenaChart() {
  const { bytes: size, peak, blocks } = data.arena;
  // In fractions of the arena, since browsers draw in single precision.
  const bars = blocks.map(([start, end, first, last]) => ({
    kernel: first,
    x: first + 0.04,
    width: last - first + 0.92,
    y: 100 - (100 * end) / size,
    height: (100 * (end - start)) / size,
    tip: `${bytes(end - start)} at offset ${start}, last read by kernel ${last}`,
  }));
  return {
    id: "arena",
    title: "Arena",
    note: size ? `each value's bytes while it is needed; at most ${bytes(peak)} of ${bytes(size)} at once`
               : "no value passes between kernels",
    width: data.kernels.length,
    height: 100,
    ends: ["first kernel", "last kernel"],
    bars,
  };
}

function timelineChart() {
  // Noise can make the time of a kernel that hides behind another slightly negative.
  const times = data.profile.times.map((time) => Math.max(time, 0)), longest = largest(times, 1e-3);
  let end = 0;
  const bars = times.map((time, kernel) => {
    const x = end, height = (96 * time) / longest;
    end += time;
    return { kernel, x, width: time * 0.96, y: 100 - height, height, tip: micros(data.profile.times[kernel] ?? 0) };
  });
  const note = `what each kernel adds to a replay on ${data.profile.device}`;
  return { id: "timeline", title: "Timeline", note, width: end, height: 100, ends: ["0", micros(replayTime())], bars };
}

function drawCharts(choose) {
  const charts = data.profile ? [arenaChart(), timelineChart()] : [arenaChart()];
  replace(byId("charts"), charts.map((own) => chart(own, choose)));
}

