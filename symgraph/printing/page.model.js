// The report's data, linked up. Users' text reaches the page only through textContent and fillText, never as markup.
// A view is one graph: a tab, or the body of a loop. An item is a box, or a fold that stands for several.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const profile = data.profile;
const lines = data.lines.map(([path, number, code]) => ({ path, number, code, file: path.split(/[\\/]/).pop() }));
const tabs = data.views.slice(0, data.tabs);
const compiled = data.tabs > 1 ? tabs.at(-1) : null;
const FOLD_LETTERS = 38;
const MOST_ENDS = 24;  // inputs or outputs; more are folded away like weights

const distinct = (items) => [...new Set(items)];
const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), -Infinity);
const smallest = (numbers) => numbers.reduce((least, number) => Math.min(least, number), Infinity);
const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const placeOf = (line) => `${line.file}, line ${line.number}`;
const opens = (item) => Boolean(item.ops || item.body);
const nameOf = (item) => (Number.isInteger(item.number) ? `#${item.number} ` : "") + item.label;

function duration(seconds) {
  const [size, unit] = [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]].find(([size]) => seconds >= 0.9995 * size) || [1e-9, "ns"];
  const number = seconds / size;
  return `${number.toFixed(number >= 99.95 ? 0 : number >= 9.995 ? 1 : 2)} ${unit}`;
}

// The folds around an item, from the innermost.
function foldsAround(item) {
  const found = [];
  for (let fold = item.fold; fold; fold = fold.fold) found.push(fold);
  return found;
}

// The views from a tab down to this one.
function trailTo(view) {
  const trail = [view];
  while (trail[0].owner) trail.unshift(trail[0].owner.view);
  return trail;
}

function linkBoxes(view) {
  view.boxes.forEach((box, k) => {
    Object.assign(box, { view, id: `n${k}`, readers: [], fold: view.folds[box.fold] });
    for (const field of ["notes", "absorbed", "rewrites", "steps", "held", "visits", "kernels"]) box[field] ??= [];
    box.lines = box.lines.map((k) => lines[k]);
    box.steps = box.steps.map((k) => profile.step[k]);
    box.sources = box.sources.map((k) => view.boxes[k]);
    for (const source of new Set(box.sources)) source.readers.push(box);
    for (const step of box.steps) step.boxes.push(box);
    for (const k of box.held) profile.held[k].boxes.push(box);
    if (box.body) (box.body = data.views[box.body]).owner = box;
  });
  view.ops = view.boxes.filter((box) => box.kind === "op");
  // Weights and constants are put away with their first reader, and updates with their source.
  const outputs = view.boxes.filter((box) => box.kind === "output");
  for (const box of view.boxes) {
    if (box.kind === "shared" || box.kind === "constant") box.fold = box.readers[0].fold;
  }
  for (const box of outputs) {
    const isUpdate = !view.owner && box.label.startsWith("new ");
    if (isUpdate || outputs.length > MOST_ENDS) box.fold = box.sources[0].fold;
  }
  const inputs = view.boxes.filter((box) => box.kind === "input");
  if (inputs.length > MOST_ENDS) for (const box of inputs) box.fold = box.readers[0].fold;
}

function linkFolds(view) {
  view.folds.forEach((fold, k) => {
    Object.assign(fold, { view, id: `f${k}`, kind: "fold", fold: view.folds[fold.fold], ops: [], children: [] });
    fold.startsOpen = fold.isOpen;
    fold.fold?.children.push(fold);
  });
  for (const box of view.ops) {
    box.fold?.children.push(box);
    for (const fold of foldsAround(box)) fold.ops.push(box);
  }
  for (const fold of view.folds) {
    const line = lines[fold.line], mark = fold.isGradient ? "∇ " : "";
    fold.lines = line ? [line] : distinct(fold.ops.flatMap((box) => box.lines));
    fold.label = line ? mark + (line.code || placeOf(line)) : `part ${fold.part[0]} of ${fold.part[1]}`;
    fold.caption = shortened(fold.label, FOLD_LETTERS);
    const [first] = fold.lines, name = fold.function && fold.function !== "<module>" ? `${fold.function}:` : `${first?.file}:`;
    fold.detail = `${first ? `${shortened(name, 22)}${first.number} · ` : ""}${counted(fold.ops.length, "node")}`;
    fold.steps = distinct(fold.ops.flatMap((box) => box.steps));
    const working = fold.ops.filter((box) => !box.isSize);
    fold.device = (working.find((box) => box.device !== "cpu") || fold.ops[0]).device;
    fold.holdsTransfer = fold.ops.some((box) => box.isTransfer);
    fold.fellBack = fold.ops.some((box) => box.fellBack);
  }
}

// An item's time is that of all the steps that it has a part in. `sharers` are the other nodes in those.
function addTime(item) {
  const own = new Set(item.ops || [item]);
  item.seconds = total(item.steps.map((step) => step.seconds));
  item.sharers = distinct(item.steps.flatMap((step) => step.boxes)).filter((box) => box.view === item.view && !own.has(box));
  item.isEstimate = Boolean(item.view.owner) && item.steps.some((step) => step.isEstimate);
}

for (const row of [...(profile?.step || []), ...(profile?.held || [])]) row.boxes = [];
data.views.forEach((view, k) => {
  view.number = k;
  linkBoxes(view);
  linkFolds(view);
});
for (const view of data.views) {
  view.tab = trailTo(view)[0];
  [...view.boxes, ...view.folds].forEach(addTime);
}
for (const row of profile ? [...profile.line, ...profile.op] : []) {
  row.boxes = distinct(row.steps.flatMap((k) => profile.step[k].boxes));
}

const everyBox = data.views.flatMap((view) => view.boxes);
const devices = distinct(["cpu", ...everyBox.map((box) => box.device)]);
const stepSeconds = total(profile?.step.map((step) => step.seconds) || []);
const firings = new Map();  // by the name of a rewrite, its positions
data.rewrites.forEach(([name], k) => firings.get(name)?.push(k) || firings.set(name, [k]));

// What is shown. It is kept in the URL, with the folds that differ from how they start.
const state = { view: tabs.at(-1), selected: null, query: "", list: "", colour: "device" };
let results = null;  // of the search
let marked = null;  // the items that a search or a list picks out, with the folds and loops that hold them
