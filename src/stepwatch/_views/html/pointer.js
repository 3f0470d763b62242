// Zoom and tooltips. Plotly only draws: its own drags and tooltips don't outlast a redraw.

const LEAST_DRAG_PX = 8;
const tooltip = document.getElementById("tooltip");
const band = document.getElementById("band");

const views = new Map(); // by a chart's id: what the reader chose, and how it was last drawn
let pointer = null; // where it is, in the window
let drag = null;

function viewOf(id) {
  if (!views.has(id)) views.set(id, { zoom: null, hidden: new Set(), figure: null });
  return views.get(id);
}

// The box of a chart's data, without its axes and legend.
const boxOf = (chart) => chart.querySelector(".nsewdrag")?.getBoundingClientRect();

function chartAt({ x, y }) {
  const chart = document.elementFromPoint(x, y)?.closest(".chart"), box = chart && boxOf(chart);
  // A row of markers lies above the data.
  return box && x >= box.left && x <= box.right && y <= box.bottom && (y >= box.top || chart.querySelector(".xy2")) ? chart : null;
}

function valueAt(chart, x) {
  const { range: [low, high], log } = viewOf(chart.id).figure, box = boxOf(chart);
  const part = Math.min(1, Math.max(0, (x - box.left) / box.width));
  return log ? low * (high / low) ** part : low + (high - low) * part;
}

// A figure's `tip` is given the place on the x axis, the share of the height above the pointer,
// and the width of a pixel. It returns lines: each a text, or a colour and a text.
function showTooltip() {
  const chart = pointer && chartAt(pointer), box = chart && boxOf(chart);
  const lines = chart && viewOf(chart.id).figure.tip({
    x: valueAt(chart, pointer.x),
    down: Math.min(0.999, (pointer.y - box.top) / box.height),
    pixel: (valueAt(chart, box.right) - valueAt(chart, box.left)) / box.width,
  });
  tooltip.hidden = !lines?.length;
  if (tooltip.hidden) return;
  tooltip.replaceChildren(...lines.map((line) => {
    const row = document.createElement("div"), [colour, words] = Array.isArray(line) ? line : [null, line];
    if (colour) Object.assign(row.appendChild(document.createElement("span")), { className: "key" }).style.background = colour;
    row.append(words);
    return row;
  }));
  const { clientWidth, clientHeight } = document.documentElement;
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
  tooltip.style.left = beside(pointer.x, tooltip.offsetWidth, clientWidth);
  tooltip.style.top = beside(pointer.y, tooltip.offsetHeight, clientHeight);
}

function follow(event) {
  pointer = { x: event.clientX, y: event.clientY };
  showTooltip();
  band.hidden = !drag;
  if (!drag) return;
  const box = boxOf(drag.chart), x = Math.min(box.right, Math.max(box.left, pointer.x));
  const place = { left: Math.min(x, drag.x), width: Math.abs(x - drag.x), top: box.top, height: box.height };
  for (const [side, pixels] of Object.entries(place)) band.style[side] = `${pixels}px`;
}

function zoomTo(chart, range) {
  viewOf(chart.id).zoom = range;
  drawChart(chart.id);
}

function forgetPointer() {
  pointer = drag = null;
  tooltip.hidden = band.hidden = true;
}

addEventListener("pointermove", follow);
addEventListener("pointerdown", (event) => {
  const chart = event.button === 0 && chartAt({ x: event.clientX, y: event.clientY });
  drag = chart ? { chart, x: event.clientX, from: valueAt(chart, event.clientX) } : null;
  follow(event);
});
addEventListener("pointerup", (event) => {
  const ended = drag;
  drag = null;
  band.hidden = true;
  if (!ended?.chart.isConnected || Math.abs(event.clientX - ended.x) < LEAST_DRAG_PX) return;
  const ends = [ended.from, valueAt(ended.chart, event.clientX)].sort((a, b) => a - b);
  if (ends[0] < ends[1]) zoomTo(ended.chart, ends);
});
addEventListener("pointercancel", forgetPointer); // a swipe has turned out to be a scroll
document.documentElement.addEventListener("mouseleave", () => drag || forgetPointer());
addEventListener("scroll", showTooltip);
addEventListener("dblclick", (event) => {
  const chart = chartAt({ x: event.clientX, y: event.clientY });
  if (chart) zoomTo(chart, null);
});
addEventListener("click", ({ target }) => {
  const legend = target.closest(".legend-for"), button = target.closest("button");
  if (!button) return;
  if (button.matches(".whole")) return zoomTo(legend.nextElementSibling, null);
  const { id } = legend.nextElementSibling, { hidden } = viewOf(id);
  if (!hidden.delete(button.value)) hidden.add(button.value);
  drawChart(id);
});
