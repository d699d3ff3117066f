// Lays items out in rows, so that arrows point down, seldom cross and go around boxes. The work is near linear.
const ROW = 62, HEIGHT = 36, LETTER = 7.3;
const GAP = 16;  // the room beside a box
const LANE = 7;  // the room for an arrow that passes through a row
const MOST_LANES = 40000;  // over all rows; the longest arrows beyond that are drawn straight
const SWEEPS = 4, GUTTER = 70;

// As high as can be; then a box sinks towards its readers, if that shortens more arrows than it lengthens.
function rowsOf(sources, readers) {
  const rows = [];
  for (const above of sources) rows.push(1 + Math.max(-1, largest(above.map((k) => rows[k]))));
  for (let k = rows.length - 1; k >= 0; k--) {
    const tethers = sources[k].filter((j) => sources[j].length || readers[j].length > 1);
    if (readers[k].length && tethers.length <= readers[k].length) rows[k] = smallest(readers[k].map((j) => rows[j])) - 1;
  }
  return rows;
}

// The centres nearest to `wanted`, in order and without overlap. Neighbours that collide move as one block.
function spread(wanted, widths) {
  const offsets = [], blocks = [];
  let edge = 0;
  wanted.forEach((centre, k) => {
    offsets.push(edge + widths[k] / 2);
    edge += widths[k];
    const block = { shifts: centre - offsets[k], count: 1 };
    while (blocks.length && blocks.at(-1).shifts / blocks.at(-1).count > block.shifts / block.count) {
      const earlier = blocks.pop();
      block.shifts += earlier.shifts;
      block.count += earlier.count;
    }
    blocks.push(block);
  });
  return blocks.flatMap(({ shifts, count }) => Array(count).fill(shifts / count)).map((shift, k) => offsets[k] + shift);
}

// `sources[k]` lists the earlier boxes that box k reads, each once. Gives each box's row and centre, and its lane:
// where its arrows pass through each of the next rows.
function layout(sources, boxWidths) {
  const count = sources.length, readers = sources.map(() => []);
  sources.forEach((above, k) => above.forEach((j) => readers[j].push(k)));
  const rows = rowsOf(sources, readers);

  // A lane is a thin box in each row that it crosses. All the arrows from one box share it.
  const spans = readers.map((below, k) => Math.max(0, largest(below.map((j) => rows[j])) - rows[k] - 1));
  const widths = boxWidths.map((width) => width + GAP), lanes = sources.map(() => []), up = sources.map(() => []);
  for (const k of [...spans.keys()].sort((a, b) => spans[a] - spans[b])) {
    const fits = rows.length + spans[k] <= count + MOST_LANES;
    for (let n = 1; fits && n <= spans[k]; n++) {
      up.push([lanes[k].at(-1) ?? k]);
      lanes[k].push(rows.length);
      rows.push(rows[k] + n);
      widths.push(LANE);
    }
    for (const j of readers[k]) up[j].push(lanes[k][rows[j] - rows[k] - 2] ?? k);
  }
  const down = rows.map(() => []), members = Array.from({ length: Math.max(0, largest(rows)) + 1 }, () => []);
  rows.forEach((row, k) => {
    members[row].push(k);
    for (const j of up[k]) down[j].push(k);
  });

  const centres = rows.map(() => 0), wanted = [...centres], both = up.map((above, k) => above.concat(down[k]));
  [...Array(SWEEPS).fill([up, down]).flat(), ...Array(SWEEPS).fill(both)].forEach((neighbours, sweep) => {
    for (const line of sweep % 2 ? [...members].reverse() : members) {
      for (const k of line) {
        wanted[k] = neighbours[k].length ? total(neighbours[k].map((j) => centres[j])) / neighbours[k].length : centres[k];
      }
      line.sort((a, b) => wanted[a] - wanted[b]);
      spread(line.map((k) => wanted[k]), line.map((k) => widths[k])).forEach((centre, n) => { centres[line[n]] = centre; });
    }
  });
  return { rows: rows.slice(0, count), centres: centres.slice(0, count), lanes: lanes.map((lane) => lane.map((j) => centres[j])) };
}

// The outermost closed fold around an item, or else the item itself.
const inSight = (item) => foldsAround(item).findLast((fold) => !fold.isOpen) || item;

// The items in sight, each after its `above`. A fold hides the arrows of its weights and sizes, which go everywhere.
function itemsInSight(view) {
  const shown = new Map(view.boxes.map((box) => [box, inSight(box)])), items = distinct(shown.values());
  for (const item of items) Object.assign(item, { above: new Set(), below: [] });
  for (const [box, item] of shown) {
    for (const source of box.sources) {
      const from = shown.get(source), isMinor = source.kind !== "op" || source.isSize;
      const isHidden = isMinor && (from !== source || (item !== box && source.kind !== "input" && from.below.length > 0));
      if (from === item || isHidden || item.above.has(from)) continue;
      item.above.add(from);
      from.below.push(item);
    }
  }
  const waiting = new Map(items.map((item) => [item, item.above.size]));
  const ordered = items.filter((item) => !item.above.size);
  for (const item of ordered) {
    item.above = [...item.above];
    for (const reader of item.below) {
      waiting.set(reader, waiting.get(reader) - 1);
      if (!waiting.get(reader)) ordered.push(reader);
    }
  }
  return ordered;
}

// Cuts a tall graph into columns, like a newspaper's, if it can then be shown much larger. `extents` are by row.
function columnsFor(extents, room) {
  let best = null;
  for (let count = 1; count <= Math.min(40, Math.ceil(extents.length / 6)); count++) {
    const length = Math.ceil(extents.length / count), shifts = [], edges = [];
    for (let row = 0; row < extents.length; row += length) {
      const own = extents.slice(row, row + length), start = row ? edges.at(-1) + GUTTER : 0;
      shifts.push(start - smallest(own.map(([left]) => left)));
      edges.push(shifts.at(-1) + largest(own.map(([, right]) => right)));
    }
    const scale = Math.min(0.9, room.width / (edges.at(-1) + 60), room.height / ((length + 1) * ROW));
    if (!best || scale > 1.15 * best.scale) best = { scale, length, shifts, edges };
  }
  return best;
}

function widthOf(item) {
  const letters = Math.max(item.caption.length, 0.85 * detailOf(item).length);
  return Math.round(LETTER * letters) + (opens(item) ? 36 : 20);
}

// Gives each item in sight its `x` and `y`, and its `route`: itself, and then the points of its lane.
function arrange(view, room) {
  const items = view.items = itemsInSight(view), positions = new Map(items.map((item, k) => [item, k]));
  for (const item of items) item.width = widthOf(item);
  const placed = layout(items.map((item) => item.above.map((source) => positions.get(source))), items.map((item) => item.width));
  const extents = Array.from({ length: Math.max(0, largest(placed.rows)) + 1 }, () => [Infinity, -Infinity]);
  const cover = (row, left, right) => { extents[row] = [Math.min(extents[row][0], left), Math.max(extents[row][1], right)]; };
  items.forEach((item, k) => {
    cover(placed.rows[k], placed.centres[k] - item.width / 2, placed.centres[k] + item.width / 2);
    placed.lanes[k].forEach((x, n) => cover(placed.rows[k] + 1 + n, x, x));
  });
  if (!items.length) cover(0, 0, 0);
  const { length, shifts, edges } = view.columns = columnsFor(extents, room);
  const point = (row, x) => {
    const column = Math.floor(row / length);
    return { row, column, x: x + shifts[column], y: (row % length) * ROW };
  };
  items.forEach((item, k) => {
    Object.assign(item, point(placed.rows[k], placed.centres[k]), { track: k % 7 });
    item.route = [item, ...placed.lanes[k].map((x, n) => point(item.row + 1 + n, x))];
  });
  view.extent = { width: edges.at(-1), height: (length - 1) * ROW };
  view.slowest = largest([0, ...items.map((item) => item.seconds)]);
}
