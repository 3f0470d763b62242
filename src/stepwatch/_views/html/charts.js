// Each kind of chart is a function from its data and its view to a figure: the `range` of the x axis
// and the `scale` of its labels, Plotly's `traces` and `layout`, the `legend`'s names, and a `tip`.

const MOST_EPOCH_LINES = 60;
const MOST_OFF_SCALE_LABELS = 6;
const OFF_SCALE = 4; // times what nine in ten steady steps stay below
const SNAP_PX = 5; // a spike may be one pixel wide
const MARKER_PX = 10;
const SYMBOLS = { validation: "diamond", checkpoint: "square", compile: "circle", stall: "triangle-down" };
const ALARM = "#D55E00";
const darkness = matchMedia("(prefers-color-scheme: dark)");

let charts, colours;

const ink = () => getComputedStyle(document.body).color;
const colourOf = (phase) => colours.get(phase) ?? ink();
const sum = (values) => values.reduce((total, value) => total + value, 0);
const highest = (values, least = -Infinity) => values.reduce((a, b) => Math.max(a, b), least);
const best = (items, score) => items.reduce((a, b) => (score(b) > score(a) ? b : a), items[0]);
const whole = (number) => number.toLocaleString("en-US");
const stepsFrom = (first, last) => (first < last ? `steps ${whole(first)} to ${whole(last)}` : `step ${whole(last)}`);

function unpacked([type, text]) {
  const { buffer } = Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));
  return Array.from(type === "whole" ? new Uint32Array(buffer) : new Float32Array(buffer));
}

const allUnpacked = (columns) => Object.fromEntries(Object.entries(columns).map(([name, one]) => [name, unpacked(one)]));

function unitFor(seconds, least = 2) {
  return seconds >= least ? ["s", 1] : seconds >= least / 1e3 ? ["ms", 1e3] : ["us", 1e6];
}

function duration(seconds) {
  const [unit, scale] = unitFor(seconds, 0.9995), number = seconds * scale;
  return `${number >= 99.95 || !number ? whole(Math.round(number)) : number.toPrecision(3)} ${unit}`;
}

function bucketsOf(steps) {
  const slowest = allUnpacked(steps.slowest), warmup = new Set(steps.warmup);
  const spent = steps.phases.map(([, packed]) => unpacked(packed));
  let last = steps.before;
  return unpacked(steps.counts).map((count, at) => ({
    first: last + 1, last: (last += count), isWarmup: warmup.has(at), spent: spent.map((seconds) => seconds[at]),
    slowest: {
      first: slowest.last[at] - slowest.count[at] + 1, last: slowest.last[at], seconds: slowest.seconds[at],
      phase: steps.names[slowest.phase[at]], phaseSeconds: slowest.phase_s[at],
    },
  }));
}

// Merges buckets into columns: the mean of each phase, the slowest step, and the longest of each mark.
function columnsOf(buckets, marks, most) {
  const width = Math.ceil(buckets.length / most), columns = [];
  for (let at = 0; at < buckets.length; at += width) {
    const some = buckets.slice(at, at + width), { first } = some[0], { last } = some.at(-1);
    columns.push({
      first, last, marks: new Map(), isWarmup: some.every((one) => one.isWarmup),
      means: some[0].spent.map((_, phase) => sum(some.map((one) => one.spent[phase])) / (last - first + 1)),
      slowest: best(some, (one) => one.slowest.seconds).slowest,
    });
  }
  for (const [kind, { step, seconds }] of marks) {
    let at = 0;
    step.forEach((number, mark) => {
      while (at < columns.length && columns[at].last < number) at++;
      if (columns[at]?.first <= number && seconds[mark] > (columns[at].marks.get(kind)?.seconds ?? 0)) {
        columns[at].marks.set(kind, { step: number, seconds: seconds[mark] });
      }
    });
  }
  return columns;
}

// The top of the y axis: high enough for every step that isn't far beyond the steady ones.
function topOf(columns) {
  const steady = columns.filter((column) => !column.isWarmup);
  const means = (steady.length ? steady : columns).map((column) => column.mean).sort((a, b) => a - b);
  const limit = OFF_SCALE * means[Math.floor(0.9 * (means.length - 1))] || Infinity;
  return 1.08 * highest(columns.flatMap(({ mean, peak }) => [mean, peak]).filter((one) => one <= limit), 1e-9);
}

function columnTip(column, names) {
  const { first, last, means, slowest } = column, isMerged = first !== slowest.first || last !== slowest.last;
  const mostly = `${duration(slowest.phaseSeconds)} of it in ${slowest.phase}`;
  const lines = [`${stepsFrom(first, last)}: ${duration(sum(means))}${first < last ? " on average" : ""}`];
  if (column.isWarmup) lines[0] += " (warm-up)";
  if (isMerged) {
    const each = slowest.first < slowest.last ? " each" : "";
    lines.push(`slowest: ${stepsFrom(slowest.first, slowest.last)}, ${duration(slowest.seconds)}${each}, ${mostly}`);
  } else if (slowest.phase && !names.includes(slowest.phase)) {
    lines.push(mostly);
  }
  lines.push(...names.flatMap((name, at) => (means[at] ? [[colourOf(name), `${name} ${duration(means[at])}`]] : [])));
  for (const [kind, { step, seconds }] of column.marks) {
    const time = duration(seconds) + (kind === "stall" ? " above the usual" : "");
    lines.push([colourOf(kind), isMerged ? `longest ${kind}: step ${whole(step)}, ${time}` : `${kind} ${time}`]);
  }
  return lines;
}

// The highest first, and none so near to another that their texts would overlap.
function offScaleLabels(columns, [low, high], width) {
  const labelled = [], middle = (column) => (column.first + column.last) / 2;
  for (const column of [...columns].sort((a, b) => b.peak - a.peak)) {
    const isFree = labelled.every((other) => (Math.abs(middle(other) - middle(column)) / (high - low)) * width > 130);
    if (isFree && labelled.length < MOST_OFF_SCALE_LABELS) labelled.push(column);
  }
  return labelled.map((column) => {
    const isLeft = middle(column) < (low + high) / 2;
    return {
      text: duration(column.peak), x: middle(column), y: 1, yref: "y domain", yanchor: "top", showarrow: false,
      xanchor: isLeft ? "left" : "right", xshift: isLeft ? 2 : -2, yshift: -12,
      bgcolor: getComputedStyle(document.body).backgroundColor,
    };
  });
}

function stepsFigure(steps, { zoom, hidden }, width) {
  steps.buckets ??= bucketsOf(steps);
  const names = steps.phases.map(([name]) => name), marks = steps.marks.map(([kind, one]) => [kind, allUnpacked(one)]);
  const range = zoom ?? [steps.before + 0.5, steps.buckets.at(-1).last + 0.5];
  const inView = steps.buckets.filter(({ first, last }) => last + 0.5 > range[0] && first - 0.5 < range[1]);
  const columns = columnsOf(inView, marks, Math.max(100, width / 1.5));
  const showsAll = !names.some((name) => hidden.has(name));
  for (const column of columns) {
    column.mean = sum(column.means.filter((_, at) => !hidden.has(names[at])));
    column.peak = showsAll ? column.slowest.seconds : column.mean;
  }
  const top = topOf(columns), [unit, scale] = unitFor(top), offScale = columns.filter(({ peak }) => peak > top);
  // Each column is flat, from its first step to its last.
  const x = columns.flatMap(({ first, last }) => [first - 0.499, last + 0.499]);
  const flat = (value) => columns.flatMap((column) => Array(2).fill(Math.min(value(column), 2 * top) * scale));
  const traces = names.map((name, at) => ({
    name, x, y: flat((column) => column.means[at]),
    stackgroup: "phases", mode: "lines", line: { width: 0 }, fillcolor: colourOf(name),
  }));
  if (showsAll && columns.some(({ first, last }) => first < last)) {
    traces.push({ name: "slowest step", x, y: flat((column) => column.peak), mode: "lines", line: { width: 1, color: ink() } });
  }
  // Markers that would touch merge into a band, so a crowd of them is thinned out.
  const apart = (steps) => (steps.length * MARKER_PX < width / 2 ? steps : steps.reduce((kept, step) => (
    kept.length && ((step - kept.at(-1)) / (range[1] - range[0])) * width < 3 * MARKER_PX ? kept : [...kept, step]
  ), []));
  const markers = (name, at, y, marker) => ({ name, x: at, y: at.map(() => y), mode: "markers", marker, cliponaxis: false });
  if (offScale.length) {
    const at = apart(offScale.map(({ first, last }) => (first + last) / 2));
    traces.push(markers("off the scale", at, top * scale * 0.985, { symbol: "triangle-up", size: 10, color: ink() }));
  }
  marks.forEach(([kind], row) => {
    const at = apart(columns.flatMap((column) => column.marks.get(kind)?.step ?? []));
    traces.push({ ...markers(kind, at, row, { symbol: SYMBOLS[kind], size: 8, color: colourOf(kind) }), yaxis: "y2" });
  });
  const epochs = steps.epochs.filter((step) => step > range[0] && step < range[1]);
  const every = Math.ceil(epochs.length / Math.min(MOST_EPOCH_LINES, width / 15)), edge = 0.99 - 0.035 * marks.length;
  return {
    range, traces, legend: traces.map(({ name }) => name),
    layout: {
      xaxis: { title: { text: "step" }, showgrid: false, tickformat: ",d", ...(range[1] - range[0] < 12 && { dtick: 1 }) },
      yaxis: { title: { text: `${unit} a step` }, range: [0, top * scale], domain: [0, edge] },
      yaxis2: { visible: false, fixedrange: true, range: [-0.7, marks.length - 0.3], domain: [edge, 1] },
      annotations: offScaleLabels(offScale, range, width),
      shapes: epochs.filter((_, at) => at % every === 0).map((step) => ({
        type: "line", x0: step + 0.5, x1: step + 0.5, y0: 0, y1: 1, yref: "paper",
        line: { width: 1, dash: "dot", color: "#888" },
      })),
    },
    tip({ x: step, down, pixel }) {
      const distance = ({ first, last }) => Math.max(0, first - 0.5 - step, step - last - 0.5) / pixel;
      const under = best(columns, (column) => -distance(column));
      if (!under) return null;
      const isThin = (under.last - under.first + 1) / pixel < SNAP_PX;
      // In the row of markers, the pointer means a marker.
      const isAtMarker = (column) => column.marks.size && distance(column) < SNAP_PX;
      const pointedAt = down < 0 && best(columns.filter(isAtMarker), (column) => -distance(column));
      if (pointedAt) return columnTip(pointedAt, names);
      const near = isThin ? columns.filter((column) => distance(column) < SNAP_PX) : [];
      const spike = best(near.filter(({ peak }) => peak > 1.5 * under.peak), ({ peak }) => peak);
      const marked = best(near.filter((column) => column.marks.size), (column) => -distance(column));
      return columnTip(spike ?? marked ?? under, names);
    },
  };
}

// At 1, 2 and 5 of each decade if those have room, and otherwise at whole decades.
function logTicks([low, high], width) {
  const decades = Math.log10(high / low), room = width / 70;
  if (decades < 0.7) return { nticks: Math.ceil(room) };
  return { dtick: 3 * decades < room ? "D2" : Math.ceil(decades / room) };
}

function histogramFigure({ edges, counts, log }, { zoom }, width) {
  const range = zoom ?? [edges[0], edges.at(-1)], [unit, scale] = unitFor(log ? Math.sqrt(range[0] * range[1]) : range[1]);
  const floor = 0.5; // a log axis has no zero
  return {
    range, scale, log,
    traces: [{
      x: counts.flatMap((_, at) => [edges[at] * scale, edges[at + 1] * scale]),
      y: counts.flatMap((count) => [count || floor, count || floor]),
      mode: "lines", fill: "tozeroy", line: { width: 0 }, fillcolor: "#8c8c8c",
    }],
    layout: {
      xaxis: { title: { text: `${unit} a step` }, ...(log && { tickformat: ",~r" }), ...(log ? logTicks(range, width) : { nticks: Math.ceil(width / 90) }) },
      yaxis: { title: { text: "steps" }, type: "log", dtick: 1, range: [floor, highest(counts) * 1.5].map(Math.log10) },
    },
    tip({ x }) {
      const at = counts.findIndex((_, bin) => x >= edges[bin] && x <= edges[bin + 1]);
      return counts[at] ? [`${whole(counts[at])} ${counts[at] > 1 ? "steps" : "step"} of ${duration(edges[at])} to ${duration(edges[at + 1])}`] : null;
    },
  };
}

function insideFigure({ seconds, lanes, spans }, { zoom }) {
  const [unit, scale] = unitFor(seconds), names = [...new Set(spans.map(([, phase]) => phase))];
  return {
    range: zoom ?? [0, seconds], scale, legend: names,
    traces: names.map((name) => {
      const own = spans.filter(([, phase]) => phase === name);
      return {
        type: "bar", orientation: "h", name, marker: { color: colourOf(name) }, width: 0.8,
        y: own.map((span) => span[0]), base: own.map((span) => span[2] * scale), x: own.map((span) => span[3] * scale),
      };
    }),
    layout: {
      barmode: "overlay",
      xaxis: { title: { text: unit } },
      yaxis: { tickvals: [...lanes.keys()], ticktext: lanes, range: [lanes.length - 0.5, -0.5], showgrid: false },
    },
    tip({ x, down }) {
      const lane = Math.floor(down * lanes.length);
      const span = spans.find(([own, , start, length]) => own === lane && x >= start && x <= start + length);
      return span && [lanes[lane], [colourOf(span[1]), `${span[1]} ${duration(span[3])}`]];
    },
  };
}

function linesFigure({ kind, lines }, { zoom, hidden }) {
  const pointsOf = ({ x, y, steps }, name) => x.map((seconds, at) => ({ name, seconds, value: y[at], step: steps[at] }));
  const shown = lines.filter(({ name }) => !hidden.has(name));
  const finite = shown.flatMap((line) => pointsOf(line, line.name)), broken = shown.flatMap((line) => pointsOf(line.broken, line.name));
  const times = lines.flatMap((line) => [...line.x, ...line.broken.x]), last = highest(times, 0);
  const first = Math.min(last, ...times), margin = (last - first || last || 1) * 0.02;
  const range = zoom ?? [first - margin, last + margin], isInView = ({ seconds }) => seconds >= range[0] && seconds <= range[1];
  const [unit, scale] = last > 7200 ? ["hours", 1 / 3600] : last > 300 ? ["minutes", 1 / 60] : ["seconds", 1];
  const values = (finite.some(isInView) ? finite.filter(isInView) : finite).map(({ value }) => value);
  const high = values.length ? highest(values) : 1, low = kind === "usage" ? 0 : Math.min(high, ...values);
  const room = 0.08 * (high - low > 1e-6 * Math.abs(high) ? high - low : Math.abs(high) || 1);
  const traces = lines.map(({ name, x, y }) => ({
    name, x: x.map((seconds) => seconds * scale), y, mode: x.length < 40 ? "lines+markers" : "lines",
    line: { width: 1.5, color: colourOf(name) }, marker: { size: 5 },
  }));
  const annotations = [];
  if (broken.length) {
    const { value, step } = best(broken, (point) => -point.step);
    annotations.push({
      text: `first ${value} at step ${whole(step)}`, font: { color: ALARM }, showarrow: false,
      xref: "paper", x: 1, xanchor: "right", yref: "paper", y: 0.9, yanchor: "top",
    });
    traces.push({
      name: "not finite", x: broken.map(({ seconds }) => seconds * scale), y: broken.map(() => high + room / 2),
      mode: "markers", marker: { symbol: "x", size: 7, color: ALARM },
    });
  }
  return {
    range, scale, traces, legend: lines.some(({ name }) => name === "validation") ? lines.map(({ name }) => name) : [],
    layout: {
      annotations,
      xaxis: { title: { text: `${unit} since the start` } },
      yaxis: { range: [kind === "usage" ? 0 : low - room, high + room], exponentformat: "e" },
    },
    tip: ({ x }) => shown.flatMap(({ name }) => {
      const point = best([...finite, ...broken].filter((one) => one.name === name), ({ seconds }) => -Math.abs(seconds - x));
      if (!point) return [];
      const value = typeof point.value === "number" ? Number(point.value.toPrecision(4)) : point.value;
      const when = point.step === undefined ? duration(point.seconds) : `step ${whole(point.step)}`;
      return [[colourOf(name), `${name} ${value} at ${when}`.trim()]];
    }),
  };
}

function ranksFigure({ ranks, firsts, lasts, late }, { zoom }) {
  const seconds = unpacked(late), sorted = [...seconds].sort((a, b) => a - b);
  // One checkpoint must not wash out a whole stripe.
  const top = sorted[Math.floor(sorted.length * (1 - 0.1 / ranks.length))] || sorted.at(-1) || 1e-3;
  const [unit, scale] = unitFor(top), edges = [...firsts.map((step) => step - 0.5), lasts.at(-1) + 0.5];
  const rows = ranks.map((_, at) => seconds.slice(at * firsts.length, (at + 1) * firsts.length));
  return {
    range: zoom ?? [edges[0], edges.at(-1)],
    traces: [{
      type: "heatmap", x: edges, y: ranks, z: rows.map((row) => row.map((one) => one * scale)), zmin: 0, zmax: top * scale,
      colorscale: [[0, darkness.matches ? "#22252b" : "#f4f4f4"], [1, colourOf("sync")]],
      colorbar: { title: { text: `${unit} late` }, thickness: 12, outlinewidth: 0 },
    }],
    layout: {
      xaxis: { title: { text: "step" }, showgrid: false },
      yaxis: { title: { text: "rank" }, type: "category", range: [ranks.length - 0.5, -0.5], showgrid: false, nticks: 17 },
    },
    tip({ x, down }) {
      const row = Math.floor(down * ranks.length), at = firsts.findLastIndex((step) => step - 0.5 <= x);
      const most = firsts[at] < lasts[at] || ranks[row].includes(" ") ? "at most " : "";
      return at < 0 ? null : [`rank ${ranks[row]}, ${stepsFrom(firsts[at], lasts[at])}`, `${most}${duration(rows[row][at])} late`];
    },
  };
}

const FIGURES = {
  steps: stepsFigure, histogram: histogramFigure, inside: insideFigure,
  metric: linesFigure, usage: linesFigure, ranks: ranksFigure,
};
const SIGNS = { "slowest step": "―", "off the scale": "▲", validation: "◆", stall: "▼", compile: "●", rollout: "●" };

function drawLegend(legend, { figure, hidden, zoom }) {
  const state = JSON.stringify([figure.legend, [...hidden], Boolean(zoom), darkness.matches]);
  if (legend.dataset.state === state) return; // a click would be lost on a button that is replaced
  legend.dataset.state = state;
  const button = (properties) => Object.assign(document.createElement("button"), properties);
  legend.replaceChildren(...(figure.legend ?? []).map((name) => {
    const entry = button({ value: name, title: name }), sign = document.createElement("span");
    sign.textContent = `${Object.hasOwn(SIGNS, name) ? SIGNS[name] : "■"} `;
    sign.style.color = colourOf(name);
    entry.setAttribute("aria-pressed", !hidden.has(name));
    entry.append(sign, name);
    return entry;
  }));
  legend.append(button({ className: zoom ? "whole" : "whole unused", textContent: "Zoom out" }));
}

async function drawChart(id) {
  const chart = document.getElementById(id), view = viewOf(id);
  view.figure = FIGURES[charts[id].kind](charts[id], view, chart.clientWidth);
  const { range, scale = 1, log, traces, layout } = view.figure;
  const axis = { gridcolor: "rgba(136,136,136,0.22)", zeroline: false, automargin: true, fixedrange: true };
  const ends = range.map((end) => (log ? Math.log10(end * scale) : end * scale));
  drawLegend(chart.previousElementSibling, view);
  await Plotly.react(chart, traces.filter(({ name }) => !view.hidden.has(name)), {
    ...layout,
    width: chart.clientWidth, height: chart.clientHeight, margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: ink() },
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false, hovermode: false, dragmode: false,
    xaxis: { ...axis, ...layout.xaxis, type: log ? "log" : "linear", range: ends },
    yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false });
  showTooltip();
}

async function drawAll() {
  await Promise.all(Object.keys(charts).map(drawChart));
  document.body.dataset.drawn = Number(document.body.dataset.drawn ?? 0) + 1;
}

function showCharts(content) {
  charts = content.charts;
  colours = new Map(content.colours);
  return drawAll();
}

darkness.addEventListener("change", drawAll);
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (drawnWidth !== innerWidth) drawAll(); // a phone's height changes as it scrolls
  drawnWidth = innerWidth;
});
