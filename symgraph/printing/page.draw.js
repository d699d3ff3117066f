// Draws the graph. Only what is in the window is drawn, so a frame's cost hardly grows with the graph.
const canvas = byId("graph"), pen = canvas.getContext("2d");
const KINDS = { input: "#fdeec2", shared: "#ecdffa", constant: "#f1f3f5", sizes: "#ffffff", output: "#fbdcd5", transfer: "#ffb3e2" };
const DEVICES = ["#dbe9fb", "#d3f0d8", "#c9f0f0", "#f0f3c4", "#e4dcc8"];
const INK = { chosen: "#2457a6", found: "#e07b00", fellBack: "#c9302c", plain: "#9aa5b3", long: "#d0d7e0", faint: "#e4e8ed" };
const LONG = 6;  // rows; an arrow that crosses more is drawn paler
const READABLE = 0.4;  // the least scale at which a graph opens whole
let frame = 0;

const heat = (share) => `hsl(${48 - 42 * share} 95% ${96 - 26 * share}%)`;
const deviceColour = (name) => DEVICES[devices.indexOf(name) % DEVICES.length];
const kindOf = (item) => (item.isTransfer ? "transfer" : item.isSize ? "sizes" : item.kind);

function colour(item) {
  if (state.colour === "time") return item.seconds ? heat(Math.sqrt(item.seconds / state.view.slowest)) : "#fff";
  return KINDS[kindOf(item)] || deviceColour(item.device);
}

// A time that other nodes share is only an upper bound on the item's own.
const timeOf = (item) => (item.sharers.length ? "≤" : "") + (item.isEstimate ? "~" : "") + duration(item.seconds);
const detailOf = (item) => (item.seconds ? `${item.detail} · ${timeOf(item)}` : item.detail);

// Adds to the path a stretch from the foot of one point's row to `x`, at the head of another's.
function hop(from, to, x, track) {
  const start = from.y + HEIGHT / 2, end = to.y - HEIGHT / 2, { length, edges } = state.view.columns;
  pen.moveTo(from.x, start);
  if (from.column === to.column) return pen.bezierCurveTo(from.x, (start + end) / 2, x, (start + end) / 2, x, end);
  const clear = 14 + 4 * track, gutter = edges[from.column] + 8 + clear;
  const bottom = (length - 1) * ROW + HEIGHT / 2 + clear, top = -HEIGHT / 2 - clear;
  pen.arcTo(from.x, bottom, gutter, bottom, 8);
  pen.arcTo(gutter, bottom, gutter, top, 8);
  pen.arcTo(gutter, top, x, top, 8);
  pen.arcTo(x, top, x, end, 8);
  pen.lineTo(x, end);
}

// Adds to the path the arrows from `source` to `readers`, which share its lane.
function trace(source, readers, isSeen) {
  const { route, track } = source, last = Math.min(route.length - 1, largest(readers.map((item) => item.row)) - source.row - 1);
  for (let k = 1; k <= last; k++) {
    if (!isSeen(route[k - 1], route[k])) continue;
    hop(route[k - 1], route[k], route[k].x, track);
    pen.lineTo(route[k].x, route[k].y + HEIGHT / 2);
  }
  for (const item of readers) {
    const from = route[item.row - source.row - 1] || source, top = item.y - HEIGHT / 2;
    if (!isSeen(from, item)) continue;
    const port = item.x + item.width * 0.7 * ((item.above.indexOf(source) + 0.5) / item.above.length - 0.5);
    hop(from, item, port, track);
    pen.moveTo(port - 3, top - 5);
    pen.lineTo(port, top);
    pen.lineTo(port + 3, top - 5);
  }
}

// Among marked items, only the arrows between two of those stay strong. The chosen item's always do.
function drawArrows(chosen, scale, isSeen) {
  const stroke = (ink, width, readersOf) => {
    pen.strokeStyle = ink;
    pen.lineWidth = Math.max(width, 0.6 * width / scale);
    for (const source of state.view.items) {
      const readers = readersOf(source);
      if (!readers.length) continue;
      pen.beginPath();
      trace(source, readers, isSeen);
      pen.stroke();
    }
  };
  const isLong = (source, item) => item.row - source.row > LONG;
  if (scale >= 0.05) {
    stroke(marked ? INK.faint : INK.long, 1, (source) => source.below.filter((item) => isLong(source, item)));
    stroke(marked ? INK.faint : INK.plain, 1, (source) => source.below.filter((item) => !isLong(source, item)));
  }
  if (marked) stroke(INK.plain, 1, (source) => (marked.has(source) ? source.below.filter((item) => marked.has(item)) : []));
  stroke(INK.chosen, 2.5, (source) => source.below.filter((item) => source === chosen || item === chosen));
}

function drawItem(item, scale, { isChosen, isNear }) {
  const left = item.x - item.width / 2, top = item.y - HEIGHT / 2, isFold = item.kind === "fold";
  const ink = isChosen ? INK.chosen : marked?.has(item) ? INK.found : item.fellBack ? INK.fellBack : INK.plain;
  pen.globalAlpha = marked && !marked.has(item) && !isChosen && !isNear ? 0.3 : 1;
  pen.fillStyle = colour(item);
  pen.strokeStyle = ink;
  pen.lineWidth = ink === INK.plain ? Math.max(1, 0.7 / scale) : Math.max(2.5, 1.5 / scale);
  for (const shift of isFold ? [4, 0] : [0]) {  // a fold is a pile of cards
    pen.beginPath();
    pen.roundRect(left + shift, top + shift, item.width, HEIGHT, isFold || item.kind === "op" ? 5 : 16);
    pen.fill();
    pen.stroke();
  }
  if (item.holdsTransfer && state.colour === "device") {
    pen.fillStyle = KINDS.transfer;
    pen.fillRect(left + 1.5, top + 2, 7, HEIGHT - 4);
  }
  if (scale < 0.25) return;
  const room = item.width - (opens(item) ? 26 : 8), centre = item.x - (opens(item) ? 7 : 0);
  pen.fillStyle = "#1d2530";
  pen.font = "600 12px ui-monospace, monospace";
  pen.fillText(item.caption, centre, item.y - 3, room);
  if (opens(item)) pen.fillText("+", left + item.width - 11, item.y + 4);
  pen.fillStyle = "#424d5b";
  pen.font = "10px ui-monospace, monospace";
  pen.fillText(detailOf(item), centre, item.y + 11, room);
}

function draw() {
  frame = 0;
  const { view, selected } = state, { x, y, scale } = view.camera, width = canvas.clientWidth, height = canvas.clientHeight;
  const dots = devicePixelRatio, zoomed = dots * scale;
  [canvas.width, canvas.height] = [width * dots, height * dots];
  pen.setTransform(zoomed, 0, 0, zoomed, canvas.width / 2 - x * zoomed, canvas.height / 2 - y * zoomed);
  const across = width / 2 / scale + 200, down = height / 2 / scale + ROW;
  const overlaps = (a, b, middle, reach) => Math.min(a, b) < middle + reach && Math.max(a, b) > middle - reach;
  const isSeen = (a, b) => a.column !== b.column || (overlaps(a.x, b.x, x, across) && overlaps(a.y, b.y, y, down));
  const chosen = selected?.isOpen ? null : selected;
  const near = new Set(chosen ? [...chosen.above, ...chosen.below] : []);
  drawArrows(chosen, scale, isSeen);
  pen.textAlign = "center";
  for (const item of view.items) {
    if (!isSeen(item, item)) continue;
    const isChosen = item === selected || (Boolean(selected?.isOpen) && foldsAround(item).includes(selected));
    drawItem(item, scale, { isChosen, isNear: near.has(item) });
  }
}

function look(changes) {
  state.view.camera = { ...state.view.camera, ...changes };
  frame ||= requestAnimationFrame(draw);
}

function fit() {
  const { width, height } = state.view.extent;
  const scale = Math.min(1.2, canvas.clientWidth / (width + 50), canvas.clientHeight / (height + 2.1 * ROW));
  look({ x: width / 2, y: height / 2, scale });
}

// The whole graph if that can be read, and otherwise its top.
function lookAtStart() {
  fit();
  if (state.view.camera.scale >= READABLE) return;
  const top = state.view.items.filter((item) => item.row < 10 && !item.column).map((item) => item.x).sort((a, b) => a - b);
  look({ x: top[top.length >> 1], y: canvas.clientHeight / 2 / 0.8 - ROW, scale: 0.8 });
}

function centreOn(item) {
  const inside = item.isOpen ? state.view.items.filter((each) => foldsAround(each).includes(item)) : [item];
  const { x, y } = inside.sort((a, b) => a.row - b.row)[inside.length >> 1];
  look({ x, y, scale: Math.max(state.view.camera.scale, 0.9) });
}

function drawLegend() {
  const { items, slowest } = state.view, kinds = new Set(items.map(kindOf));
  if (items.some((item) => item.holdsTransfer)) kinds.add("transfer");
  const chips = state.colour === "time"
    ? [0.1, 0.5, 1].map((share) => [duration(slowest * share ** 2), heat(share)])
    : [...devices.map((name) => [name, deviceColour(name)]), ...Object.entries(KINDS).filter(([kind]) => kinds.has(kind))];
  const legend = byId("legend");
  legend.replaceChildren();
  for (const [text, fill] of chips) add(legend, "span", text).style.background = fill;
  if (items.some((item) => item.fellBack)) add(legend, "span", "no kernel", "fell-back");
  if (state.colour === "time") add(legend, "span", "per call; ≤ is shared with other nodes", "bare");
}
