// The panel beside the graphs.

const TOKEN = /(\/\/.*)|\b(auto|bool|const|constexpr|double|else|extern|float|for|if|int|long|return|struct|template|typename|unsigned|using|void|while|__\w+__)\b|\b(\d[\w.]*)/g;

function code(paragraphs) {
  const text = paragraphs.map((at) => data.paragraphs[at]).join(""), parts = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = match[1] ? "comment" : match[2] ? "keyword" : "number";
    parts.push(text.slice(end, match.index), html("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return html("pre", {}, parts, text.slice(end));
}

const chips = (title, items) => items.length > 0 && [
  html("h3", {}, title),
  html("div", { class: "chips" }, items.map((item) => (typeof item === "string" ? html("span", {}, item) : item))),
];
const link = (text, onclick) => html("button", { onclick }, text);
const kernelLink = (at, actions) => link(`${at} ${data.kernels[at].label}`, () => actions.chooseKernel(at));
const ruleLink = (rule, actions, text = rule) => link(text, () => actions.find(rule));

function layerLink({ name, weights, input, weights_error, result_error }, actions) {
  const cost = result_error === null ? `${weights_error.toExponential(1)} in its weights`
                                     : `${result_error.toExponential(1)} in its result`;
  return link(`${name}: ${[weights, input && `${input} input`, cost].filter(Boolean).join(", ")}`,
              () => actions.find(name));
}

function overview(actions) {
  const refused = new Map();
  data.kernels.forEach(({ refusal }, at) => {
    if (refusal) (refused.get(refusal) ?? refused.set(refusal, []).get(refusal)).push(kernelLink(at, actions));
  });
  const rules = Object.entries(data.rules).map(([rule, names]) =>
    ruleLink(rule, actions, `${rule}: ${counted(names.length, "node")}`));
  const times = data.profile?.times ?? data.kernels.map(({ expected }) => expected?.estimate_us ?? null);
  const slowest = [...times.keys()].filter((at) => times[at] !== null).sort((a, b) => times[b] - times[a]);
  const removed = data.written.filter((row) => row.isRemoved);
  return [
    html("h2", {}, "What the compiler did"),
    html("p", {}, "Choose an op or a kernel to see more. An op has the colour of its kernel."),
    chips("Rules that fired", rules.length ? rules : ["none"]),
    refused.size ? [...refused].map(([reason, links]) => chips(`Not fused, since ${reason}`, links))
                 : chips("Fusions refused", ["none"]),
    chips("In no kernel", removed.flatMap((row) => row.names)),
    chips(data.profile ? "Slowest kernels" : "Slowest kernels, by estimate",
          slowest.slice(0, 5).map((at) => kernelLink(at, actions))),
    chips("Quantized, with the error that each layer adds by itself",
          data.quantized.map((layer) => layerLink(layer, actions))),
  ];
}

function kernelDetails(at, actions) {
  const { label, names, from, within, launch, expected, refusal, support, source } = data.kernels[at];
  const time = data.profile?.times[at];
  const facts = [
    launch && `${counted(launch.blocks, "block")} of ${counted(launch.threads, "thread")}`,
    launch?.cluster > 1 && `clusters of ${launch.cluster}`,
    launch?.sharedBytes && `${bytes(launch.sharedBytes)} of dynamic shared memory`,
    typeof time === "number" && `${micros(time)}, ${((100 * time) / replayTime()).toFixed(1)}% of a replay`,
  ];
  const reason = refusal ? `It was not fused into a neighbour, since ${refusal}.`
    : "Products, reductions, pools, scans, sorts and scatters each start a kernel, and other ops join them.";
  return [
    html("h2", {}, `${launch ? "Kernel" : "Node"} ${at}: ${label}`),
    html("p", {}, html("small", {}, facts.filter(Boolean).join(" · "))),
    expected && chips("Work and estimated time", [
      counted(expected.flops, "operation"),
      bytes(expected.bytes),
      `estimate ${micros(expected.estimate_us)}`,
      `roofline ${micros(expected.roofline_us)}`,
    ]),
    launch && [html("h3", {}, "Why it is a kernel of its own"), html("p", {}, reason)],
    chips("Does the work of", names),
    chips("Rules that fired", rulesOf(names).map((rule) => ruleLink(rule, actions))),
    within !== null && chips("Is inside", [kernelLink(within, actions)]),
    chips("Runs after", from.map((other) => kernelLink(other, actions))),
    source && [
      html("h3", {}, "CUDA"),
      code(source),
      html("details", {}, html("summary", {}, "The definitions before it"), code(support)),
    ],
  ];
}

function rowDetails(row, actions) {
  const rules = row.rules.length ? row.rules : rulesOf(row.names);
  return [
    html("h2", {}, row.names.join(", ")),
    html("p", {}, html("small", {}, `${row.ops.join(", ") || "input"} → ${row.type}`)),
    row.isRemoved && html("p", {}, "No kernel computes it: nothing needs it, or its result is in memory already."),
    chips("Went into", row.kernels.map((at) => kernelLink(at, actions))),
    chips("Rules that fired", rules.map((rule) => ruleLink(rule, actions))),
    chips("Constant operands", row.weights),
  ];
}

