"use strict";

const MOST_COLUMNS = 700;
const MOST_EPOCH_LINES = 60;
const REFRESH_MS = 2000;
const SYMBOLS = { validation: "diamond", checkpoint: "square", compile: "circle", stall: "triangle-down" };
const darkness = matchMedia("(prefers-color-scheme: dark)");

let charts, colours;
let zoom = null; // of the step chart; it outlasts a refresh

const ink = () => getComputedStyle(document.body).color;
const colourOf = (phase) => colours.get(phase) ?? ink();

// Plotly reads tags and %{templates} in any label.
const text = (name) => name.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function floats(packed) {
  return new Float32Array(Uint8Array.from(atob(packed), (byte) => byte.charCodeAt(0)).buffer);
}

function unitFor(seconds) {
  return seconds >= 2 ? ["s", 1] : seconds >= 0.002 ? ["ms", 1e3] : ["µs", 1e6];
}

function plot(id, traces, { xaxis, yaxis, ...rest }) {
  const axis = { gridcolor: "rgba(136,136,136,0.22)", zeroline: false, automargin: true };
  const layout = {
    font: { family: "system-ui, sans-serif", size: 12, color: ink() },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hoverlabel: { bgcolor: getComputedStyle(document.body).backgroundColor, font: { color: ink() } },
    margin: { l: 10, r: 10, t: 10, b: 10 },
    legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, fixedrange: true, ...yaxis },
    ...rest,
  };
  return Plotly.react(id, traces, layout, { displayModeBar: false, responsive: true, doubleClick: "autosize" });
}

// Merges the buckets in view into columns: the mean of each phase, and the slowest step.
function columnsOf(steps) {
  const counts = floats(steps.counts), slowest = floats(steps.slowest);
  const spent = steps.phases.map(([, packed]) => floats(packed));
  const edges = [steps.before + 0.5];
  counts.forEach((count, at) => edges.push(edges[at] + count));
  const shown = [...counts.keys()].filter((at) => !zoom || (edges[at + 1] > zoom[0] && edges[at] < zoom[1]));
  const width = Math.ceil(shown.length / MOST_COLUMNS);
  const columns = [];
  for (let first = 0; first < shown.length; first += width) {
    const some = shown.slice(first, first + width);
    const from = edges[some[0]], to = edges[some.at(-1) + 1];
    const means = spent.map((seconds) => some.reduce((sum, at) => sum + seconds[at], 0) / (to - from));
    columns.push({ from, to, means, slowest: Math.max(...some.map((at) => slowest[at])) });
  }
  return { columns, whole: [edges[0], edges.at(-1)] };
}

function drawSteps(steps) {
  const { columns, whole } = columnsOf(steps);
  const highest = Math.max(...columns.map((column) => column.slowest), 1e-9);
  const [unit, scale] = unitFor(highest);
  const hovertemplate = `%{y:.3~r} ${unit}`;
  // Each column is flat, from its first step to its last.
  const x = columns.flatMap(({ from, to }) => [from + 0.01, to - 0.01]);
  const flat = (value) => columns.flatMap((column) => Array(2).fill(value(column) * scale));
  const traces = steps.phases.map(([phase], at) => ({
    name: text(phase), x, y: flat((column) => column.means[at]), hovertemplate,
    stackgroup: "phases", mode: "lines", line: { width: 0, color: colourOf(phase) }, fillcolor: colourOf(phase),
  }));
  if (columns.some(({ from, to }) => to - from > 1)) {
    traces.push({
      name: "slowest step", x, y: flat((column) => column.slowest), hovertemplate,
      mode: "lines", line: { width: 1, color: ink() },
    });
  }
  steps.marks.forEach(([kind, marks], row) => traces.push({
    name: kind, x: marks.step, y: marks.step.map(() => row), text: marks.text, hovertemplate: "%{text}",
    yaxis: "y2", mode: "markers", marker: { symbol: SYMBOLS[kind], size: 8, color: colourOf(kind) },
  }));
  const range = zoom ?? whole, strip = 0.035 * steps.marks.length;
  const epochs = steps.epochs.filter((step) => step > range[0] && step < range[1]);
  const every = Math.ceil(epochs.length / MOST_EPOCH_LINES);
  return plot("steps", traces, {
    hovermode: "x unified",
    showlegend: true,
    xaxis: { title: { text: "step" }, range: [...range], hoverformat: ",.0f", showgrid: false },
    yaxis: { title: { text: `${unit} a step` }, range: [0, highest * scale * 1.04], domain: [0, 0.99 - strip] },
    yaxis2: { visible: false, fixedrange: true, range: [-0.7, steps.marks.length - 0.3], domain: [0.99 - strip, 1] },
    shapes: epochs.filter((_, at) => at % every === 0).map((step) => ({
      type: "line", x0: step + 0.5, x1: step + 0.5, y0: 0, y1: 1, yref: "paper",
      line: { width: 1, dash: "dot", color: "#888" },
    })),
  });
}

function followZoom(chart) {
  chart.on("plotly_relayout", (change) => {
    if (change["xaxis.autorange"] || "xaxis.range[0]" in change) {
      zoom = change["xaxis.autorange"] ? null : [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      drawSteps(charts.steps);
    }
  });
}

function drawHistogram({ edges, counts, log }) {
  const [unit, scale] = unitFor(edges.at(-1));
  const floor = 0.5; // a log axis has no zero
  plot("histogram", [{
    x: counts.flatMap((_, at) => [edges[at] * scale, edges[at + 1] * scale]),
    y: counts.flatMap((count) => [count || floor, count || floor]),
    text: counts.flatMap((count) => [count, count]),
    mode: "lines", fill: "tozeroy", line: { width: 0 }, fillcolor: "#8c8c8c",
    hovertemplate: `%{text:,} steps near %{x:.3~r} ${unit}<extra></extra>`,
  }], {
    xaxis: { title: { text: `${unit} a step` }, ...(log && { type: "log", dtick: "D2", tickformat: ",~r" }) },
    yaxis: {
      title: { text: "steps" }, type: "log", dtick: 1,
      range: [Math.log10(floor), Math.log10(Math.max(...counts) * 1.5)],
    },
  });
}

function drawTimeline(id, { seconds, lanes, spans }) {
  const [unit, scale] = unitFor(seconds);
  const traces = [...new Set(spans.map((span) => span[1]))].map((phase) => {
    const own = spans.filter((span) => span[1] === phase);
    const lengths = own.map((span) => span[3] * scale);
    return {
      type: "bar", orientation: "h", name: text(phase), marker: { color: colourOf(phase) },
      y: own.map((span) => span[0]), base: own.map((span) => span[2] * scale), x: lengths,
      customdata: lengths, hovertemplate: `%{customdata:.3~r} ${unit}`,
    };
  });
  plot(id, traces, {
    barmode: "overlay",
    showlegend: true,
    xaxis: { title: { text: `${unit} into the step` }, range: [0, seconds * scale] },
    yaxis: { type: "category", categoryarray: lanes, range: [lanes.length - 0.5, -0.5], showgrid: false },
  });
}

function drawLines(id, { lines, from_zero }) {
  const last = Math.max(...lines.map(({ x }) => x.at(-1) ?? 0));
  const [unit, length] = last > 7200 ? ["hours", 3600] : last > 300 ? ["minutes", 60] : ["seconds", 1];
  plot(id, lines.map(({ name, x, y }) => ({
    name, x: x.map((seconds) => seconds / length), y, mode: x.length < 40 ? "lines+markers" : "lines",
    line: { width: 1.5, color: colourOf(name) }, marker: { size: 5 },
  })), {
    showlegend: lines.some(({ name }) => name === "validation"),
    xaxis: { title: { text: `${unit} since the start` } },
    yaxis: { rangemode: from_zero ? "tozero" : "normal" },
  });
}

function drawRanks({ ranks, steps, late }) {
  const seconds = floats(late), sorted = seconds.slice().sort();
  // One checkpoint must not wash out a whole stripe.
  const top = sorted[Math.floor(sorted.length * (1 - 0.1 / ranks.length))] || sorted.at(-1) || 1e-3;
  const [unit, scale] = unitFor(top);
  const row = (at) => Array.from(seconds.subarray(at * steps.length, (at + 1) * steps.length), (one) => one * scale);
  plot("ranks", [{
    type: "heatmap", x: steps, y: ranks, z: ranks.map((_, at) => row(at)), zmin: 0, zmax: top * scale,
    colorscale: [[0, darkness.matches ? "#22252b" : "#f4f4f4"], [1, colourOf("sync")]],
    colorbar: { title: { text: `${unit} late` }, thickness: 12, outlinewidth: 0 },
    hovertemplate: `rank %{y}, step %{x}: %{z:.3~r} ${unit} late<extra></extra>`,
  }], {
    xaxis: { title: { text: "step" }, showgrid: false },
    yaxis: { title: { text: "rank" }, type: "category", autorange: "reversed", showgrid: false, nticks: 17 },
  });
}

async function draw() {
  colours = new Map(charts.colours);
  if (charts.steps) {
    const chart = await drawSteps(charts.steps);
    chart.removeAllListeners("plotly_relayout");
    followZoom(chart);
    drawHistogram(charts.histogram);
    for (const id of ["typical", "slowest"]) drawTimeline(id, charts[id]);
  }
  for (const kind of ["metrics", "usage"]) charts[kind]?.forEach((one, at) => drawLines(`${kind}-${at}`, one));
  if (charts.ranks) drawRanks(charts.ranks);
  document.body.dataset.drawn = "yes";
}

async function refresh() {
  const main = document.querySelector("main");
  try {
    const fresh = await (await fetch("/update")).json();
    main.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
    main.innerHTML = fresh.body;
    charts = fresh.charts;
    await draw();
  } catch {
    main.querySelector(".quiet").textContent += " (no longer refreshing: the server is gone)";
    return;
  }
  if (charts.running) setTimeout(refresh, REFRESH_MS);
}

function start(first, isServed) {
  charts = first;
  darkness.addEventListener("change", draw);
  draw();
  if (isServed && charts.running) setTimeout(refresh, REFRESH_MS);
}
