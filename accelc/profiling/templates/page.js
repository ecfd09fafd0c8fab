const ROW = 18, ROWS = 24, TALLEST = 8e6; // browsers cap an element's height
const COLOURS = { alu: "#2f6fdb", mau: "#e2571e", mwrite: "#9b51e0", mread: "#c58af9", l1bm: "#1a9b5b", turnaround: "#7fd1a6", l2bm: "#d4a400", wait: "#444" };
const byId = (id) => document.getElementById(id);
let data, file, chosen;

function element(parent, className, text = "") {
  const child = parent.appendChild(document.createElement(className === "row" ? "div" : "span"));
  return Object.assign(child, { className, textContent: text });
}

function lastAtOrBefore(sorted, value) {
  let low = -1, high = sorted.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= value) low = middle; else high = middle;
  }
  return low;
}

function lookUp([lines, values], line) {
  const index = lastAtOrBefore(lines, line);
  return lines[index] === line ? values[index] : 0;
}

const placeOf = (line) => file.runs[1][lastAtOrBefore(file.runs[0], line)];
const hiddenRows = () => Math.max(file.lines.length - ROWS, 1);
const scrollRange = () => Math.min(hiddenRows() * ROW, TALLEST);

function draw() {
  const view = byId("view"), first = Math.round((byId("code").scrollTop / scrollRange()) * hiddenRows());
  view.replaceChildren();
  file.lines.slice(first, first + ROWS).forEach((text, offset) => {
    const line = first + offset + 1, row = element(view, "row"), cycles = lookUp(file.cycles, line);
    element(row, "number", line);
    element(row, "number", cycles ? cycles.toLocaleString("en") : "");
    for (const [slot, colour] of file.slots ? Object.entries(COLOURS) : []) {
      const isUsed = (lookUp(file.slots, line) >> data.slots.indexOf(slot)) & 1;
      Object.assign(element(row, "slot"), { title: slot }).style.background = isUsed ? colour : "";
    }
    element(row, "", " " + text);
    row.classList.toggle("chosen", Boolean(chosen) && placeOf(line) === chosen);
    row.onclick = () => choose(placeOf(line));
  });
}

function show(index) {
  file = data.files[(byId("file").selectedIndex = index)];
  file.lines ??= file.text.split("\n");
  byId("extent").style.height = `${scrollRange() + ROWS * ROW}px`;
  byId("code").scrollTop = 0;
  draw();
}

function choose(place) {
  chosen = place;
  for (const row of byId("source").children) {
    if (row.classList.toggle("chosen", row.dataset.place === place)) row.scrollIntoView({ block: "nearest", inline: "start" });
  }
  draw();
}

function jumpTo(place) {
  const index = data.files.findIndex((each) => each.runs[1].includes(place));
  if (index >= 0) {
    if (!file.runs[1].includes(place)) show(index);
    const line = file.runs[0][file.runs[1].indexOf(place)];
    byId("code").scrollTop = (Math.max(line - 3, 0) / hiddenRows()) * scrollRange();
  }
  choose(place);
}

async function start() {
  const packed = await fetch("data:;base64," + byId("data").textContent);
  data = await new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).json();
  if (!data.files.length) return;
  for (const each of data.files) byId("file").add(new Option(each.name));
  for (const [slot, colour] of data.slots.length ? Object.entries(COLOURS) : []) {
    element(byId("keys"), "key").style.background = colour;
    element(byId("keys"), "", slot);
  }
  byId("file").onchange = () => show(byId("file").selectedIndex);
  byId("code").onscroll = draw;
  for (const row of byId("source").children) row.onclick = () => jumpTo(row.dataset.place);
  show(0);
  const costliest = [...byId("source").children].sort((a, b) => parseInt(b.textContent) - parseInt(a.textContent))[0];
  if (costliest) jumpTo(costliest.dataset.place);
  document.body.dataset.ready = "true";
}

start();
