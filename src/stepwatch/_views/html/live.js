// Keeps a served page up to date, in place, and says so whenever it can't.

const POLL_MS = 1000;
const PATIENCE_MS = 8000; // a dead tunnel may take a request and never answer it
const main = document.querySelector("main");
const statusBar = document.getElementById("status");
const notice = document.getElementById("notice");

let fresh = null; // the body as the server last sent it

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Changes only what differs, so that charts, focus and selected text stay.
function patch(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    // The job's state is never left standing for a selection's sake.
    const mayWait = isSelected(node) && !node.parentElement.closest("#state, #findings, #headline");
    if (node.data !== wanted.data && !mayWait) node.data = wanted.data;
  } else if (!node.matches(".chart, .legend-for")) {
    for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
      const value = wanted.getAttribute(name);
      if (name === "open" || value === node.getAttribute(name)) continue;
      if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    patchChildren(node, wanted);
  }
}

// Nodes are kept in their order and never moved. One with an id is matched by it.
function patchChildren(parent, wanted) {
  const spare = [...parent.childNodes], ids = new Set([...wanted.children].map(({ id }) => id));
  const drop = (nodes) => nodes.forEach((node) => {
    node.querySelectorAll?.(".chart").forEach((chart) => Plotly.purge(chart));
    node.remove();
  });
  for (const child of wanted.childNodes) {
    const isMatch = (node) => node.nodeName === child.nodeName && node.id === child.id;
    const isInTheWay = (node) => !child.id && (child.nodeType !== Node.ELEMENT_NODE || (node.id && ids.has(node.id)));
    const at = spare.findIndex((node) => isMatch(node) || isInTheWay(node));
    if (at >= 0 && isMatch(spare[at])) {
      drop(spare.splice(0, at));
      patch(spare.shift(), child);
    } else {
      parent.insertBefore(child.cloneNode(true), spare[0] ?? null);
    }
  }
  drop(spare);
}

// Not every browser keeps the reader's place when something above it changes in height.
async function holdingThePlace(change) {
  const anchor = scrollY > 0 && [...main.querySelectorAll("section, .chart")].find((one) => one.getBoundingClientRect().top >= 0);
  const before = anchor && anchor.getBoundingClientRect().top;
  const changing = change();
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
  await changing;
}

function tell({ title, trouble }) {
  document.title = statusBar.textContent = title;
  statusBar.className = /^(hang|killed|failed|lost|offline)/.test(title) ? "bad" : "";
  notice.textContent = trouble ?? "";
  notice.hidden = !trouble;
  main.classList.toggle("stale", Boolean(trouble));
}

async function fetchUpdate(version) {
  const stop = new AbortController(), timer = setTimeout(() => stop.abort(), PATIENCE_MS);
  const query = new URLSearchParams({ token: new URLSearchParams(location.search).get("token"), after: version });
  const response = await fetch(`update?${query}`, { signal: stop.signal }).finally(() => clearTimeout(timer));
  if (!response.ok) throw new Error(response.statusText);
  // A long run's data may take its time over a slow link.
  const slow = setTimeout(() => stop.abort(), 10 * PATIENCE_MS);
  return response.json().finally(() => clearTimeout(slow));
}

async function keepUp(state) {
  let heard = new Date();
  document.addEventListener("selectionchange", () => fresh && getSelection().isCollapsed && patchChildren(main, fresh));
  tell(state);
  while (state.goes_on) {
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    const update = await fetchUpdate(state.version).catch(() => null);
    if (!update) {
      const trouble = `No answer from stepwatch since ${heard.toLocaleTimeString()}: this is how the run was then. Still trying.`;
      tell({ title: `offline: ${state.name}`, trouble });
      continue;
    }
    heard = new Date();
    state = update.state;
    if (update.content) {
      fresh = Object.assign(document.createElement("template"), { innerHTML: update.content.body }).content;
      await holdingThePlace(async () => {
        patchChildren(main, fresh);
        await showCharts(update.content);
      });
    }
    tell(state);
  }
}
