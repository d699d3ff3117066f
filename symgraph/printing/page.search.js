// Searches a tab, with the bodies of its loops. Exact names come first, then parts of names, then other text.
const EXACT = 0, ABSORBED = 1, WORD_OF_NAME = 2, PART_OF_NAME = 3, MENTION = 4;

// Whether `wanted` is in `text` at the start of a word, so that "out" is not found in "routine".
function startsWord(text, wanted) {
  for (let at = text.indexOf(wanted); at >= 0; at = text.indexOf(wanted, at + 1)) {
    if (!at || !/[\p{L}\p{N}]/u.test(text[at - 1]) || !/[\p{L}\p{N}]/u.test(wanted[0])) return true;
  }
  return false;
}

// The lines that "mlp.py, line 8", "mlp.py:8" or a traceback's form means. Null for a query that is not a place.
function linesMeant(wanted) {
  const parts = wanted.match(/^(?:file )?"?(.*?)"?(?:,? ?\bline |:)(\d+)$/);
  if (!parts) return null;
  const isMeant = (line) => !parts[1] || [line.file, line.path].some((name) => name.toLowerCase() === parts[1]);
  const meant = lines.filter((line) => line.number === Number(parts[2]) && isMeant(line));
  return meant.length ? new Set(meant) : null;
}

function indexOf(box) {
  const lower = (texts) => texts.map((text) => text.toLowerCase());
  const ops = [box.label, box.caption, box.label.split("{")[0], nameOf(box), `#${box.number}`];
  const rewrites = box.rewrites.map((k) => data.rewrites[k][0]);
  const source = (box.kind === "output" ? [] : box.lines).flatMap((line) => [line.code, line.file]);
  const functions = foldsAround(box).map((fold) => fold.function || "");
  const others = [box.device, ...box.notes, ...box.types.map((k) => data.texts[k]), ...source, ...functions, ...rewrites];
  return box.index ??= {
    variables: lower(box.names),
    names: lower([...box.names, ...(Number.isInteger(box.number) ? ops : ops.slice(0, 3))]),
    absorbed: lower(box.absorbed),
    text: others.join("\n").toLowerCase(),
  };
}

function rankOf(box, wanted, places) {
  if (places) {
    if (box.lines.some((line) => places.has(line))) return EXACT;
    return foldsAround(box).some((fold) => places.has(lines[fold.line])) ? MENTION : null;
  }
  const { variables, names, absorbed, text } = box.index || indexOf(box), all = [...names, ...absorbed];
  if (variables.includes(wanted)) return EXACT;
  if (absorbed.includes(wanted) || names.includes(wanted)) return ABSORBED;
  if (all.some((name) => startsWord(name, wanted))) return WORD_OF_NAME;
  if (all.some((name) => name.includes(wanted))) return PART_OF_NAME;
  return startsWord(text, wanted) ? MENTION : null;
}

// The boxes and the names of rewrites that a query finds, the best first. Null for an empty query.
function search(query, tab) {
  const wanted = query.trim().toLowerCase().replace(/ \(\d+\)$/, "");  // the summary's count of a rewrite
  if (!wanted) return null;
  const places = linesMeant(wanted);
  const boxes = everyBox.filter((box) => box.view.tab === tab);
  const ranked = boxes.map((box) => [box, rankOf(box, wanted, places)]).filter(([, rank]) => rank !== null);
  return {
    query,
    tab,
    boxes: ranked.sort((a, b) => a[1] - b[1]).map(([box]) => box),
    rewrites: tab === compiled ? [...firings.keys()].filter((name) => startsWord(name.toLowerCase(), wanted)) : [],
  };
}

// The boxes with whatever holds them, so that a match shows on its closed fold or its loop.
function withHolders(boxes) {
  const found = new Set();
  for (let box of boxes) {
    for (; box && !found.has(box); box = box.view.owner) [box, ...foldsAround(box)].forEach((item) => found.add(item));
  }
  return found;
}

// What an item has become in another tab, or came from. Null if nothing there is like it.
function counterpart(item, tab) {
  const box = item.ops?.at(-1) || item, names = [...box.names, ...box.absorbed];
  const likeness = (other) => {
    if (other.kind !== box.kind) return 0;
    if (box.kind !== "op") return Number(other.label === box.label);
    const score = 8 * [...other.names, ...other.absorbed].some((name) => names.includes(name))
      + 4 * other.visits.some((visit) => box.visits.includes(visit))
      + 2 * other.lines.some((line) => box.lines.includes(line));
    return score && score + (other.visits[0] === box.visits[0]) + other.label.includes(box.caption);
  };
  let best = null, most = 0;
  for (const other of everyBox) {
    const score = other.view.tab === tab ? likeness(other) : 0;
    if (score && score >= most) [best, most] = [other, score];
  }
  return best && item.ops ? foldsAround(best).find((fold) => fold.label === item.label) || best : best;
}
