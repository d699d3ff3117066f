// Draws the report. Users' text reaches the page only through textContent and fillText, so it is never markup.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("graph"), pen = canvas.getContext("2d"), panel = byId("panel");
const ROW = 66, HEIGHT = 36, MOST_LISTED = 100, READABLE = 0.55;
const KINDS = { input: "#fdeec2", shared: "#ecdffa", constant: "#f1f3f5", sizes: "#fff", output: "#fbdcd5" };
const DEVICES = ["#dbe9fb", "#d3f0d8", "#c9f0f0", "#f0f3c4", "#f9d9ee"];
const everyBox = data.views.flatMap((view) => view.boxes);
const devices = [...new Set(["cpu", ...everyBox.map((box) => box.device)])];
const slowest = everyBox.reduce((most, box) => Math.max(most, box.seconds || 0), 0);
const totalSeconds = everyBox.reduce((sum, box) => sum + (box.seconds || 0), 0);
let view, selected = null, matches = null, frame = 0;

for (const each of data.views) {
  each.arrows = [];
  each.ops = each.boxes.filter((box) => box.kind === "op");
  for (const box of each.boxes) {
    box.y = box.row * ROW;
    box.readers = [];
    box.sources = box.sources.map((k) => each.boxes[k]);
    for (const source of new Set(box.sources)) {
      source.readers.push(box);
      each.arrows.push([source, box]);
    }
  }
}

// Drawing

const heat = (share) => `hsl(${48 - 42 * share} 95% ${96 - 26 * share}%)`;
const duration = (seconds) => `${(1000 * seconds).toPrecision(3)} ms`;
const deviceColour = (name) => DEVICES[devices.indexOf(name) % DEVICES.length];

function colour(box) {
  if (byId("colour").value === "time") return box.seconds ? heat(Math.sqrt(box.seconds / slowest)) : "#fff";
  return KINDS[box.isSize ? "sizes" : box.kind] || deviceColour(box.device);
}

// Adds to the path the part of an arrow that lies between the rows `first` and `last`.
function trace([source, box], first, last) {
  const down = (x0, y0, x1, y1) => {
    pen.moveTo(x0, y0);
    pen.bezierCurveTo(x0, (y0 + y1) / 2, x1, (y0 + y1) / 2, x1, y1);
  };
  const port = box.x + box.width * 0.7 * ((box.sources.indexOf(source) + 0.5) / box.sources.length - 0.5);
  const top = box.y - HEIGHT / 2, laneAt = (row) => source.lane[row - source.row - 1] ?? source.x;
  const turn = source.lane.length ? box.row - 1 : source.row;
  for (let row = Math.max(source.row + 1, first); row <= Math.min(turn, last); row++) {
    down(laneAt(row - 1), (row - 1) * ROW + HEIGHT / 2, laneAt(row), row * ROW - HEIGHT / 2);
    pen.lineTo(laneAt(row), row * ROW + HEIGHT / 2);
  }
  down(laneAt(turn), turn * ROW + HEIGHT / 2, port, top - 3);
  pen.moveTo(port - 3, top - 5);
  pen.lineTo(port, top);
  pen.lineTo(port + 3, top - 5);
}

function drawBox(box, scale) {
  const left = box.x - box.width / 2, top = box.y - HEIGHT / 2, found = matches?.has(box);
  pen.globalAlpha = matches && !found && box !== selected ? 0.35 : 1;
  pen.fillStyle = colour(box);
  pen.strokeStyle = box === selected ? "#2457a6" : found ? "#e07b00" : "#9aa5b3";
  pen.lineWidth = box === selected || found ? Math.max(2.5, 2 / scale) : Math.max(1, 0.7 / scale);
  pen.beginPath();
  pen.roundRect(left, top, box.width, HEIGHT, box.kind === "op" ? 5 : 16);
  pen.fill();
  pen.stroke();
  if (scale < 0.3) return;
  pen.fillStyle = "#1d2530";
  pen.font = "600 12px ui-monospace, monospace";
  pen.fillText(box.caption, box.x, box.y - 3, box.width - 8);
  pen.fillStyle = "#4d5866";
  pen.font = "10px ui-monospace, monospace";
  pen.fillText(box.detail, box.x, box.y + 11, box.width - 8);
}

// Only what is in sight is drawn, so a frame's cost does not grow with the graph.
function draw() {
  frame = 0;
  const { x, y, scale } = view.camera, width = canvas.clientWidth, height = canvas.clientHeight;
  const dots = devicePixelRatio, zoomed = dots * scale;
  [canvas.width, canvas.height] = [width * dots, height * dots];
  pen.setTransform(zoomed, 0, 0, zoomed, canvas.width / 2 - x * zoomed, canvas.height / 2 - y * zoomed);
  const first = Math.floor((y - height / 2 / scale) / ROW), last = Math.ceil((y + height / 2 / scale) / ROW) + 1;
  for (const arrow of view.arrows) {
    const chosen = arrow.includes(selected);
    if (arrow[1].row < first || arrow[0].row > last || (scale < 0.05 && !chosen)) continue;
    pen.beginPath();
    trace(arrow, first, last);
    pen.strokeStyle = chosen ? "#2457a6" : "#aab3bf";
    pen.lineWidth = chosen ? Math.max(2.5, 1 / scale) : Math.max(1, 0.6 / scale);
    pen.stroke();
  }
  pen.textAlign = "center";
  for (const box of view.boxes) {
    if (box.row >= first && box.row <= last && Math.abs(box.x - x) < width / 2 / scale + box.width) drawBox(box, scale);
  }
}

function look(changes) {
  view.camera = { ...view.camera, ...changes };
  frame ||= requestAnimationFrame(draw);
}

function fit() {
  let left = 0, right = 0, bottom = 0;
  for (const box of view.boxes) {
    left = Math.min(left, box.x - box.width / 2);
    right = Math.max(right, box.x + box.width / 2);
    bottom = Math.max(bottom, box.y);
  }
  const scale = Math.min(1.2, canvas.clientWidth / (right - left + 60), canvas.clientHeight / (bottom + 2 * ROW));
  look({ x: (left + right) / 2, y: bottom / 2, scale });
}

// The side panel

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function section(title, items = [], addItem) {
  if (items.length) add(panel, "h3", title);
  items.slice(0, MOST_LISTED).forEach(addItem);
  if (items.length > MOST_LISTED) add(panel, "p", `and ${items.length - MOST_LISTED} more`, "quiet");
}

const nameOf = (box) => (Number.isInteger(box.number) ? `#${box.number} ` : "") + box.label;
const isMerge = (number) => data.rewrites[number][0].split(" ")[0] === "merge";

function link(box, prefix = "") {
  add(panel, "button", prefix + nameOf(box), "link").onclick = () => goTo(box);
}

function addRewrite(number, open) {
  const [name, before, after] = data.rewrites[number], details = add(panel, "details");
  details.open = open;
  add(details, "summary", `${number}. ${name}`);
  add(details, "p", before, "code before");
  add(details, "p", after, "code after");
}

function addKernel([language, nodes, source]) {
  const details = add(panel, "details", "", "kernel");
  add(details, "summary", `${language}: ${data.texts[nodes]}`).title = data.texts[nodes];
  add(details, "pre", data.texts[source]);
}

function addLine(k) {
  const [, file, number, code] = data.texts[k].match(/^File "(.*?)", line (\d+):? ?(.*)$/s);
  add(panel, "p", `${file.split(/[\\/]/).pop()}, line ${number}`, "quiet").title = file;
  add(panel, "p", code, "code");
}

function describe(box) {
  add(panel, "h2", nameOf(box));
  const time = box.seconds ? `, ${duration(box.seconds)} (${(100 * box.seconds / totalSeconds).toFixed(1)}%)` : "";
  add(panel, "p", `${box.kind} on ${box.device}${time}`, "quiet");
  for (const note of box.notes || []) add(panel, "p", note, "note");
  if (box.body) add(panel, "button", "Open the body").onclick = () => show(data.views[box.body]);
  section("Type", box.types, (k) => add(panel, "p", data.texts[k], "code"));
  section("Source", box.lines, addLine);
  section("Reads", box.sources, (source, k) => link(source, box.takes ? `${box.takes[k]}  ` : ""));
  section("Read by", box.readers, (reader) => link(reader));
  section("Kernels", box.kernels, addKernel);
  const changes = (box.rewrites || []).filter((k) => !isMerge(k));
  section("Rewrites", changes, (k) => addRewrite(k, changes.length < 5));
}

function summarise() {
  add(panel, "h2", `${view.title}: ${view.ops.length} nodes`);
  add(panel, "p", "Click a node for its details. Drag to pan, scroll to zoom, and press / to search.", "quiet");
  const timed = view.ops.filter((box) => box.seconds).sort((a, b) => b.seconds - a.seconds);
  section("Slowest", timed.slice(0, 8), (box) => link(box, `${duration(box.seconds)}  `));
  section("Loops and inner graphs", view.ops.filter((box) => box.body), (box) => link(box));
  const firings = new Map();
  if (view.title === "After") data.rewrites.forEach(([name], k) => firings.get(name)?.push(k) || firings.set(name, [k]));
  section("Rewrites", [...firings], ([name, numbers]) => {
    add(panel, "button", `${name} (${numbers.length})`, "link").onclick = () => {
      panel.replaceChildren();
      add(panel, "h2", name);
      section("In order", numbers, (k) => addRewrite(k, true));
    };
  });
}

function select(box) {
  selected = box;
  panel.replaceChildren();
  panel.scrollTop = 0;
  if (box) describe(box);
  else if (!matches) summarise();
  else {
    add(panel, "h2", `${matches.size} found`);
    section("Enter goes to the next", [...matches], (match) => link(match));
  }
  look({});
}

function goTo(box) {
  look({ x: box.x, y: box.y, scale: Math.max(view.camera.scale, 0.9) });
  select(box);
}

function search() {
  const wanted = byId("search").value.trim().toLowerCase();
  const words = (box) => [
    nameOf(box), box.device, ...(box.notes || []), ...[...box.types, ...box.lines].map((k) => data.texts[k]),
    ...(box.rewrites || []).map((k) => data.rewrites[k][0]),
  ].join("\n").toLowerCase();
  const named = view.boxes.filter((box) => nameOf(box).toLowerCase().includes(wanted));
  matches = wanted ? new Set([...named, ...view.boxes.filter((box) => words(box).includes(wanted))]) : null;
  select(null);
}

function show(next) {
  view = next;
  byId("tabs").replaceChildren();
  for (const tab of new Set([...data.views.slice(0, data.tabs), view])) {
    const button = add(byId("tabs"), "button", `${tab.title.slice(0, 32)} (${tab.ops.length})`);
    button.setAttribute("aria-pressed", tab === view);
    button.onclick = () => show(tab);
  }
  if (!view.camera) {
    fit();
    if (view.camera.scale < READABLE) {  // too large to read whole, so start at the top
      const top = view.boxes.filter((box) => box.row < 10).map((box) => box.x).sort((a, b) => a - b);
      look({ x: top[top.length >> 1], y: canvas.clientHeight / 2 / 0.8 - ROW, scale: 0.8 });
    }
  }
  search();
}

function legend() {
  const chips = byId("colour").value === "time"
    ? [0.1, 0.5, 1].map((share) => [duration(slowest * share ** 2), heat(share)])
    : [...devices.map((name) => [name, deviceColour(name)]), ...Object.entries(KINDS)];
  byId("legend").replaceChildren();
  for (const [text, fill] of chips) add(byId("legend"), "span", text).style.background = fill;
  look({});
}

// The pointer and the keyboard

function pointAt(event) {
  const { x, y, scale } = view.camera;
  return [x + (event.offsetX - canvas.clientWidth / 2) / scale, y + (event.offsetY - canvas.clientHeight / 2) / scale];
}

canvas.onpointerdown = (press) => {
  const { x, y, scale } = view.camera;
  let dragged = false;
  canvas.setPointerCapture(press.pointerId);
  canvas.onpointermove = (event) => {
    const across = event.clientX - press.clientX, down = event.clientY - press.clientY;
    dragged ||= Math.hypot(across, down) > 4;
    if (dragged) look({ x: x - across / scale, y: y - down / scale });
  };
  canvas.onpointerup = (event) => {
    const [atX, atY] = pointAt(event);
    const isHit = (box) => Math.abs(box.x - atX) <= box.width / 2 && Math.abs(box.y - atY) <= HEIGHT / 2;
    if (!dragged) select(view.boxes.find(isHit) || null);
  };
};
canvas.onlostpointercapture = () => { canvas.onpointermove = canvas.onpointerup = null; };

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { x, y, scale } = view.camera, [atX, atY] = pointAt(event);
  const next = Math.min(4, Math.max(0.002, scale * Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002))));
  look({ x: atX + (x - atX) * scale / next, y: atY + (y - atY) * scale / next, scale: next });
}, { passive: false });

document.onkeydown = (event) => {
  if (event.key === "Escape") select(null);
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").select();
  }
};
byId("search").onkeydown = (event) => {
  const found = [...(matches || [])];
  if (event.key === "Enter" && found.length) goTo(found[(found.indexOf(selected) + 1) % found.length]);
};
byId("search").oninput = search;
byId("colour").onchange = legend;
byId("fit").onclick = fit;
window.onresize = () => look({});

if (!slowest) Object.assign(byId("colour").options[1], { disabled: true, value: "time", text: "time (needs profile=True)" });
show(data.views[data.tabs - 1]);
legend();
