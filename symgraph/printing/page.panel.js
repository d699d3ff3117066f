// The side panel.
const panel = byId("panel");
const MOST_LISTED = 100, FEW = 5;

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// A heading and the `first` items, with a button for the next ones. `addItem` gets a parent, an item and its position.
function section(title, items, addItem, first = MOST_LISTED) {
  if (!items.length) return;
  const part = add(panel, "section");
  add(part, "h3", title);
  const list = add(part, "div"), more = add(part, "button", "", "more");
  let shown = 0;
  const extend = (count) => {
    items.slice(shown, shown + count).forEach((item) => addItem(list, item, shown++));
    more.textContent = `Show more (${items.length - shown} left)`;
    more.hidden = shown === items.length;
  };
  more.onclick = () => extend(MOST_LISTED);
  extend(first);
}

function link(parent, item, prefix = "") {
  const button = add(parent, "button", "", "link"), names = (item.names || []).filter((name) => item.kind === "op" || !item.label.includes(name));
  if (prefix) add(button, "span", `${prefix} `, "quiet");
  if (names.length) add(button, "b", `${names.join(", ")} `);
  if (item.absorbed?.length) add(button, "i", `(absorbed ${shortened(item.absorbed.join(", "), 30)}) `);
  add(button, "span", nameOf(item));
  if (item.view.owner && item.view !== state.selected?.view) add(button, "span", ` in ${item.view.title}`, "quiet");
  button.title = button.textContent;
  button.onclick = () => goTo(item);
}

// A row with a bar, which leads to the nodes behind it.
function addBar(parent, { list, share, amount, title, below }) {
  const button = add(parent, "button", "", "bar");
  button.style.setProperty("--share", `${100 * share}%`);
  add(button, "b", amount);
  add(button, "span", title, "code");
  if (below) add(button, "span", below, "quiet");
  button.title = title;
  button.onclick = () => go({ list, selected: null });
}

const shareOf = (seconds) => `${(100 * seconds / (stepSeconds || 1)).toFixed(1)}%`;
const timeOfRow = (row) => (row.isEstimate ? "~" : "") + duration(row.seconds);

function addTimed(parent, table, row) {
  const below = [shareOf(row.seconds), row.reaches && `${row.reaches} limit`, row.place].filter(Boolean).join(" · ");
  const list = `${table}:${profile[table].indexOf(row)}`;
  addBar(parent, { list, share: row.seconds / stepSeconds, amount: timeOfRow(row), title: row.title, below });
}

function addRewrite(parent, number, open) {
  const [name, before, after] = data.rewrites[number], details = add(parent, "details");
  details.open = open;
  add(details, "summary", `${number}. ${name}`);
  add(details, "p", before, "code before");
  add(details, "p", after, "code after");
}

function linkRewrite(parent, name) {
  const button = add(parent, "button", `${name} (${firings.get(name).length})`, "link");
  button.onclick = () => go({ list: `rewrite:${name}`, selected: null });
}

function addKernel(parent, [language, nodes, source]) {
  const details = add(parent, "details", "", "kernel");
  add(details, "summary", `${language}: ${data.texts[nodes]}`).title = data.texts[nodes];
  add(details, "pre", data.texts[source]);
}

function addLine(parent, line) {
  const button = add(parent, "button", placeOf(line), "link place");
  button.title = line.path;
  button.onclick = () => go({ query: placeOf(line), selected: null, list: "" });
  add(parent, "p", line.code, "code");
}

function addTimes(item) {
  if (!item.steps.length) return;
  const time = `${item.isEstimate ? "About " : ""}${duration(item.seconds)} per call (${shareOf(item.seconds)})`;
  const shared = item.sharers.length ? `, shared with ${counted(item.sharers.length, "other node")}` : "";
  add(panel, "p", `${time} over ${counted(profile.calls, "call")}${shared}`, "time");
  section("Shares its time with", item.sharers, (parent, box) => link(parent, box), FEW);
  const steps = [...item.steps].sort((a, b) => b.seconds - a.seconds);
  section("Timed as", steps, (parent, step) => addTimed(parent, "step", step), FEW);
}

function addFolds(item) {
  section("Inside (click to fold)", foldsAround(item), (parent, fold) => {
    add(parent, "button", fold.label, "link").onclick = () => setOpen([fold], false, fold);
  });
}

function describeBox(box) {
  const isMerge = (number) => data.rewrites[number][0].split(" ")[0] === "merge";
  add(panel, "h2", nameOf(box));
  add(panel, "p", `${box.isTransfer ? "transfer" : box.kind} on ${box.device}`, "quiet");
  if (box.absorbed.length) add(panel, "p", `It absorbed ${box.absorbed.join(", ")}.`, "note");
  for (const note of box.notes) add(panel, "p", note, "note");
  if (box.body) add(panel, "button", "Open the body").onclick = () => open(box);
  addTimes(box);
  section("Type", box.types, (parent, k) => add(parent, "p", data.texts[k], "code"));
  section("Source", box.lines, addLine);
  section("Reads", box.sources, (parent, source, k) => link(parent, source, box.takes?.[k]));
  section("Read by", box.readers, (parent, reader) => link(parent, reader));
  addFolds(box);
  section("Kernels", box.kernels, addKernel);
  const changes = box.rewrites.filter((k) => !isMerge(k));
  section("Rewrites", changes, (parent, k) => addRewrite(parent, k, changes.length < FEW));
}

function describeFold(fold) {
  add(panel, "h2", fold.label);
  const from = fold.function ? `, built in ${fold.function}` : "";
  add(panel, "p", `${fold.isGradient ? "A gradient: " : ""}${counted(fold.ops.length, "node")}${from}`, "quiet");
  add(panel, "button", fold.isOpen ? "Fold" : "Unfold").onclick = () => setOpen([fold], !fold.isOpen, fold);
  section("Source", fold.lines, addLine, FEW);
  section("Holds", fold.children, (parent, child) => link(parent, child), 2 * FEW);
  addTimes(fold);
  addFolds(fold);
}

// What a list's key in the URL stands for: a rewrite, or a row of the profile. Null if there is no such thing.
function listed(key) {
  const [, table, name] = key.match(/^(\w+):(.*)$/s) || [];
  if (table === "rewrite" && firings.has(name)) {
    const numbers = new Set(firings.get(name));
    return { title: name, numbers: [...numbers], boxes: everyBox.filter((box) => box.rewrites.some((k) => numbers.has(k))) };
  }
  return (["line", "op", "step", "held"].includes(table) && profile?.[table][Number(name)]) || null;
}

function describeList(row) {
  add(panel, "h2", row.title);
  if (row.steps) {
    const reaches = row.reaches ? `, at ${row.reaches} limit` : "";
    add(panel, "p", `${timeOfRow(row)} per call (${shareOf(row.seconds)}) over ${counted(profile.calls, "call")}${reaches}`, "time");
  }
  if (row.amount) add(panel, "p", `${row.amount} at the peak of memory`, "time");
  const isShared = row.steps?.length === 1 && row.boxes.length > 1;
  section(isShared ? "Nodes that share this time" : "Nodes", row.boxes, (parent, box) => link(parent, box), row.numbers && FEW);
  if (row.steps?.length > 1) section("Steps", row.steps, (parent, k) => addTimed(parent, "step", profile.step[k]));
  section("In order", row.numbers || [], (parent, k) => addRewrite(parent, k, true));
}

function summariseDevices(boxes) {
  const withNote = (parent, box) => {
    link(parent, box);
    add(parent, "p", box.notes[0] || "", "why");
  };
  const title = devices.length > 1 ? "Fell back to the host" : "Run in Python";
  section(title, boxes.filter((box) => box.fellBack), withNote, FEW);
  section("Transfers", boxes.filter((box) => box.isTransfer), withNote, FEW);
  section("Left on the host by choice", boxes.filter((box) => box.onHost && !box.fellBack), withNote, 2);
}

function summariseProfile() {
  for (const [table, title] of [["line", "Time by line"], ["op", "Time by op"], ["step", "Slowest steps"]]) {
    section(title, profile[table], (parent, row) => addTimed(parent, table, row), FEW);
  }
  const bytes = total(profile.held.map((row) => row.bytes));
  section(`Alive at the peak of memory: ${profile.peak}`, profile.held, (parent, row, k) => {
    addBar(parent, { list: `held:${k}`, share: row.bytes / bytes, amount: row.amount, title: row.title });
  }, FEW);
  section("About these times", profile.notes, (parent, note) => add(parent, "p", note, "quiet"));
}

function summarise(view) {
  add(panel, "h2", `${view.owner ? "Inside " : ""}${view.title}: ${counted(view.ops.length, "node")}`);
  if (view === compiled && profile) {
    const time = add(panel, "p", `${duration(profile.seconds)} per call over ${counted(profile.calls, "call")}`, "time");
    add(time, "span", ` (${duration(profile.overhead)} between steps)`, "quiet");
  }
  add(panel, "p", "Click a box for details, or its + to open it. Press / to search.", "quiet");
  summariseDevices(view.owner ? view.boxes : everyBox.filter((box) => box.view.tab === view));
  if (view === compiled && profile) summariseProfile();
  const steps = view.owner ? distinct(view.ops.flatMap((box) => box.steps)).sort((a, b) => b.seconds - a.seconds) : [];
  section("Slowest steps", steps, (parent, step) => addTimed(parent, "step", step), FEW);
  section("Loops and inner graphs", view.ops.filter((box) => box.body), (parent, box) => link(parent, box));
  if (view === compiled) section("Rewrites", [...firings.keys()], linkRewrite);
}

function describeResults() {
  add(panel, "h2", `${results.boxes.length + results.rewrites.length} found`);
  section("Rewrites", results.rewrites, linkRewrite);
  section("Enter goes to the next", results.boxes, (parent, box) => link(parent, box));
}

function drawPanel() {
  const { view, selected } = state, row = listed(state.list);
  panel.replaceChildren();
  panel.scrollTop = 0;
  if (selected || row) {
    const back = selected && row ? shortened(row.title, 40) : results ? "Results" : "Summary";
    add(panel, "button", `← ${back}`, "link back").onclick = stepBack;
  }
  if (selected) (selected.ops ? describeFold : describeBox)(selected);
  else if (row) describeList(row);
  else if (results) describeResults();
  else summarise(view);
}
