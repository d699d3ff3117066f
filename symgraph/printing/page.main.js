// Moves from place to place, keeps the place in the URL, and hears the pointer and the keyboard.
const FIRST_COLOUR = profile && devices.length === 1 ? "time" : "device";

// The URL

function writeUrl(replace) {
  const { view, selected, query, list, colour } = state;
  const turned = view.folds.filter((fold) => fold.isOpen !== fold.startsOpen).map((fold) => fold.id.slice(1));
  const fields = { view: String(view.number), at: selected?.id, q: query, list, folds: turned.join(".") };
  if (colour !== FIRST_COLOUR) fields.colour = colour;
  const hash = `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
  if (hash === location.hash) return;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", hash);
  } catch (error) {
    if (error.name !== "SecurityError") throw error;  // in a notebook's frame the page has no URL of its own
  }
}

function readUrl() {
  const fields = new URLSearchParams(location.hash.slice(1)), turned = new Set(fields.get("folds")?.split("."));
  const view = data.views[Number(fields.get("view") ?? NaN)] || tabs.at(-1);
  view.folds.forEach((fold, k) => { fold.isOpen = fold.startsOpen !== turned.has(String(k)); });
  Object.assign(state, {
    view,
    selected: [...view.boxes, ...view.folds].find((item) => item.id === fields.get("at")) || null,
    query: fields.get("q") || "",
    list: fields.get("list") || "",
    colour: profile ? fields.get("colour") || FIRST_COLOUR : "device",
  });
  show();
  if (state.selected) centreOn(state.selected);
}

// Places

function drawTabs() {
  const nav = byId("tabs"), [tab, ...bodies] = trailTo(state.view);
  nav.replaceChildren();
  for (const view of [...tabs, ...bodies]) {
    if (view.owner) add(nav, "span", "›", "quiet");
    const button = add(nav, "button", `${shortened(view.title, 24)} (${view.ops.length})`);
    button.setAttribute("aria-pressed", view === state.view);
    button.classList.toggle("trail", view === tab || Boolean(view.owner));
    button.onclick = () => (view.tab === tab ? climbTo(view) : switchTab(view));
  }
}

// Brings the page into line with `state`.
function show() {
  const { view, selected, query } = state;
  if (selected) for (const fold of foldsAround(selected)) fold.isOpen = true;
  const folding = view.folds.map((fold) => Number(fold.isOpen)).join("");
  if (folding !== view.folding) {
    view.folding = folding;
    arrange(view, { width: canvas.clientWidth, height: canvas.clientHeight });
    lookAtStart();
  }
  if (results?.query !== query || results.tab !== view.tab) results = search(query, view.tab);
  const picked = listed(state.list)?.boxes || results?.boxes;
  marked = picked ? withHolders(picked) : null;
  if (byId("search").value !== query) byId("search").value = query;
  byId("colour").value = state.colour;
  byId("fold").hidden = byId("unfold").hidden = !view.folds.length;
  drawTabs();
  drawPanel();
  drawLegend();
  look({});
}

// Back returns to the place before, unless this one replaces it.
function go(changes, replace = false) {
  Object.assign(state, changes);
  show();
  writeUrl(replace);
}

function goTo(item, changes = {}) {
  go({ view: item.view, selected: item, ...changes });
  centreOn(item);
}

function setOpen(folds, isOpen, selected = null) {
  for (const fold of folds) fold.isOpen = isOpen;
  go({ selected });
  if (selected && (isOpen || state.view.camera.scale > 0.79)) centreOn(selected);
}

function open(item) {
  if (item.ops) setOpen([item], true, item);
  else if (item.body) go({ view: item.body, selected: null });
}

// Up from a body, to the loop that holds it.
function climbTo(view) {
  const below = trailTo(state.view).find((each) => each.owner?.view === view);
  if (below) goTo(below.owner);
}

// The selection follows, to what it came from or became. Coming straight back restores it.
function switchTab(tab) {
  const from = state.selected || state.view.owner, { switched } = state;
  const to = from && (switched?.to === from && switched.from.view.tab === tab ? switched.from : counterpart(from, tab));
  const kept = to || (switched && !switched.to && switched.from?.view.tab === tab ? switched.from : null);
  state.switched = { from, to: kept };
  if (kept) goTo(kept, { list: "" });
  else go({ view: tab, selected: null, list: "" });
}

function stepBack() {
  if (state.selected) go({ selected: null });
  else if (state.list) go({ list: "" });
  else if (state.query) go({ query: "" });
  else if (state.view.owner) goTo(state.view.owner);
}

// The pointer and the keyboard

function pointAt(event) {
  const { x, y, scale } = state.view.camera;
  return [x + (event.offsetX - canvas.clientWidth / 2) / scale, y + (event.offsetY - canvas.clientHeight / 2) / scale];
}

function itemAt(event) {
  const [x, y] = pointAt(event);
  return state.view.items.find((item) => Math.abs(item.x - x) <= item.width / 2 && Math.abs(item.y - y) <= HEIGHT / 2) || null;
}

canvas.onpointerdown = (press) => {
  const { x, y, scale } = state.view.camera;
  let dragged = false;
  canvas.setPointerCapture(press.pointerId);
  canvas.onpointermove = (event) => {
    const across = event.clientX - press.clientX, down = event.clientY - press.clientY;
    dragged ||= Math.hypot(across, down) > 4;
    if (dragged) look({ x: x - across / scale, y: y - down / scale });
  };
  canvas.onclick = (event) => {
    if (dragged) return;
    const item = itemAt(event), isOnPlus = item && opens(item) && pointAt(event)[0] > item.x + item.width / 2 - 22;
    if (event.detail > 1) {
      if (item && item === state.selected) open(item);
    } else if (isOnPlus) open(item);
    else go({ selected: item });
  };
};
canvas.onlostpointercapture = () => { canvas.onpointermove = null; };

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { x, y, scale } = state.view.camera, [atX, atY] = pointAt(event);
  const next = Math.min(4, Math.max(0.002, scale * Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002))));
  look({ x: atX + (x - atX) * scale / next, y: atY + (y - atY) * scale / next, scale: next });
}, { passive: false });

document.onkeydown = (event) => {
  const isTyping = event.target === byId("search");
  if (event.key === "Escape") {
    event.preventDefault();
    if (isTyping && state.query) go({ query: "" });
    else stepBack();
  } else if (event.key === "/" && !isTyping) {
    event.preventDefault();
    byId("search").select();
  }
};
byId("search").onkeydown = (event) => {
  if (event.key !== "Enter" || !results) return;
  const { boxes, rewrites } = results, at = boxes.indexOf(state.selected);
  if (boxes.length) goTo(boxes.at(event.shiftKey ? Math.max(at, 0) - 1 : (at + 1) % boxes.length));
  else if (rewrites.length) go({ list: `rewrite:${rewrites[0]}` });
};
byId("search").oninput = (event) => {
  const isStillTyping = Boolean(state.query) && !state.selected && !state.list;
  go({ query: event.target.value, selected: null, list: "" }, isStillTyping);
};
byId("colour").onchange = (event) => go({ colour: event.target.value }, true);
byId("fit").onclick = fit;
byId("unfold").onclick = () => setOpen(state.view.folds, true, state.selected);
byId("fold").onclick = () => {
  const { folds } = state.view, isAsAtFirst = folds.every((fold) => fold.isOpen === fold.startsOpen);
  for (const fold of folds) fold.isOpen = fold.startsOpen && !isAsAtFirst;
  go({ selected: null });
};
window.onresize = () => look({});
window.onpopstate = readUrl;

if (!profile) Object.assign(byId("colour").options[1], { disabled: true, value: "time", text: "time (needs profile=True)" });
readUrl();
writeUrl(true);
