// Adds values on hover, and zoom, to charts that are complete without it. A position runs from 0 to 1
// along a whole axis. All text arrives finished from chart/readings.rs, and is only ever set as text.

/** @typedef {[low: number, high: number]} Extent */
/** @typedef {[position: number, lines: string[]]} Tick */
/** @typedef {[label: number, y: number | null, value: string]} Row */
/** @typedef {{x: number, reach: Extent, title: string, rows: Row[]}} Reading */
/**
 * @typedef {object} Data
 * @property {"lines" | "dots" | "cells"} marks
 * @property {boolean} time Charts over time zoom together.
 * @property {string | null} scale Charts with the same one share their y axis.
 * @property {[x: Tick[][], y: Tick[][]]} levels Sets of labels, from coarse to fine.
 * @property {[classes: string, name: string][]} labels
 * @property {Reading[]} readings From left to right.
 */

/** @type {Extent} */
const WHOLE = [0, 1];
/** An axis has no labels for a narrower view. */
const MIN_VIEW = 0.02;
/** A shorter drag is a click or a tap. */
const MIN_DRAG_PX = 8;
const MAX_TICKS = 9;
const CHARACTER_PX = 7.5;
const TOOLTIP_GAP_PX = 14;
/** The side of the square that marks are drawn in. */
const SIDE = 1000;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Element} parent
 * @param {Tag} tag
 * @param {string} className
 */
function addHtml(parent, tag, className = "", text = "") {
  const child = document.createElement(tag);
  child.className = className;
  child.textContent = text;
  return parent.appendChild(child);
}

/**
 * @param {Element} parent An SVG element.
 * @param {string} tag
 * @param {Record<string, string>} attributes
 */
function addSvg(parent, tag, attributes = {}) {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return parent.appendChild(child);
}

/**
 * @param {Element} parent
 * @param {string} selector
 */
function find(parent, selector) {
  const found = parent.querySelector(selector);
  if (!(found instanceof HTMLElement || found instanceof SVGElement)) {
    throw new Error(`a chart has no ${selector}`);
  }
  return found;
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} distance
 * @returns {T | undefined}
 */
function nearest(items, distance) {
  return items.reduce((best, item) => (distance(item) < distance(best) ? item : best), items[0]);
}

/** @type {(position: number, extent: Extent) => boolean} */
const isWithin = (position, [low, high]) => low <= position && position <= high;

/** @type {(position: number, extent: Extent) => number} */
const shareOf = (position, [low, high]) => (position - low) / (high - low);

/** @type {(share: number, extent: Extent) => number} */
const positionAt = (share, [low, high]) => low + share * (high - low);

/** @type {(value: number, low: number, high: number) => number} */
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** @type {(share: number) => string} */
const percent = (share) => `${share * 100}%`;

/**
 * The finest set of labels that is not crowded in `view`.
 * @param {Tick[][]} levels
 * @param {Extent} view
 * @param {number} roomPx How long the labels may be, side by side.
 */
function finestLevel(levels, view, roomPx = Infinity) {
  const fits = (/** @type {Tick[]} */ level) => {
    const shown = level.filter(([position]) => isWithin(position, view));
    const longest = Math.max(0, ...shown.flatMap(([, lines]) => lines.map((it) => it.length)));
    return shown.length <= MAX_TICKS && shown.length * (longest + 1) * CHARACTER_PX <= roomPx;
  };
  return levels.findLast(fits) ?? [];
}

/** One chart, and the part of it that is in view. */
class View {
  /** @param {Element} figure */
  constructor(figure) {
    /** @type {Data} */
    this.data = JSON.parse(find(figure, "script").textContent ?? "");
    this.plot = find(figure, ".plot");
    this.svg = find(this.plot, "svg");
    /** @type {Extent} */
    this.x = WHOLE;
    /** @type {Extent} */
    this.y = WHOLE;
    this.labels = [find(this.svg, ".x"), find(this.svg, ".y")];
    this.zoomedLabels = addSvg(this.svg, "g");
    this.svg.prepend(this.zoomedLabels);
    this.cursor = addSvg(this.svg, "g", { class: "cursor" });
    this.tooltip = addHtml(this.plot, "div", "tooltip");
    this.tooltip.role = "status";
    this.zoomOut = addHtml(find(figure, "figcaption"), "button", "", "Zoom out");
    this.zoomOut.hidden = true;
    /** @type {Reading | undefined} */
    this.reading = undefined;
    /** @type {Row | undefined} The cell of a heat map's column that is shown. */
    this.row = undefined;
  }

  readings() {
    return this.data.readings.filter(({ x }) => isWithin(x, this.x));
  }

  /** What the y axis must hold. Lines and cells reach in from just outside the view. */
  reaches() {
    const all = this.data.readings;
    const beyond = this.data.marks === "dots" ? 0 : 1;
    const first = all.findLastIndex(({ x }) => x <= this.x[0]);
    const last = all.findIndex(({ x }) => x >= this.x[1]);
    const near = all.slice(Math.max(0, first + 1 - beyond), last < 0 ? undefined : last + beyond);
    return near.flatMap(({ reach }) => reach);
  }

  /** @param {number[]} reaches The positions that the y axis is to hold. */
  draw(reaches) {
    const isZoomed = this.x !== WHOLE;
    this.y = WHOLE;
    this.zoomedLabels.replaceChildren();
    if (isZoomed) {
      this.drawXLabels();
      this.fitYAxis(reaches.length ? [Math.min(...reaches), Math.max(...reaches)] : WHOLE);
    }
    for (const labels of this.labels) labels.classList.toggle("replaced", isZoomed);
    this.zoomOut.hidden = !isZoomed;
    const viewBox = (/** @type {Extent} */ [bottom, top]) =>
      [this.x[0], 1 - top, this.x[1] - this.x[0], top - bottom].map((it) => it * SIDE).join(" ");
    find(this.svg, ".marks").setAttribute("viewBox", viewBox(this.y));
    find(this.svg, ".spans").setAttribute("viewBox", viewBox(WHOLE));
  }

  drawXLabels() {
    const level = finestLevel(this.data.levels[0], this.x, this.svg.clientWidth);
    let ticks = level.filter(([position]) => isWithin(position, this.x));
    if (ticks.length < 2) {
      const ends = this.readings().filter((_, index, all) => [0, all.length - 1].includes(index));
      ticks = ends.map(({ x, title }) => [x, [title]]);
    }
    const axis = addSvg(this.zoomedLabels, "g", { class: "x" });
    for (const [position, lines] of ticks) {
      const [tick, x] = [addSvg(axis, "g"), percent(shareOf(position, this.x))];
      addSvg(tick, "line", { x1: x, x2: x, y2: "100%" });
      for (const line of lines) addSvg(tick, "text", { x, y: "100%" }).textContent = line;
    }
  }

  /** @param {Extent} reach It is widened to the next labels. */
  fitYAxis([low, high]) {
    const level = finestLevel(this.data.levels[1], [low, high]);
    const bottom = level.findLast(([position]) => position <= low)?.[0] ?? 0;
    const top = level.find(([position]) => position >= high && position > bottom)?.[0] ?? 1;
    this.y = top > bottom ? [bottom, top] : WHOLE;
    const axis = addSvg(this.zoomedLabels, "g", { class: "y" });
    for (const [position, lines] of level.filter(([position]) => isWithin(position, this.y))) {
      const [tick, y] = [addSvg(axis, "g"), percent(1 - shareOf(position, this.y))];
      addSvg(tick, "line", { x2: "100%", y1: y, y2: y });
      addSvg(tick, "text", { y }).textContent = lines[0];
    }
  }

  /**
   * Where a pointer is, as positions.
   * @param {PointerEvent} event
   */
  locate({ clientX, clientY }) {
    const { left, top } = this.plot.getBoundingClientRect();
    const x = positionAt(clamp((clientX - left) / this.plot.clientWidth, 0, 1), this.x);
    return { x, y: positionAt(1 - (clientY - top) / this.plot.clientHeight, this.y) };
  }

  /** @param {{x: number, y: number}} place */
  showNearest({ x, y }) {
    const across = this.plot.clientWidth / (this.x[1] - this.x[0]);
    const up = this.data.marks === "dots" ? this.plot.clientHeight / (this.y[1] - this.y[0]) : 0;
    const distance = (/** @type {Reading} */ it) =>
      Math.hypot((it.x - x) * across, (it.reach[0] - y) * up);
    this.show(nearest(this.readings(), distance), y);
  }

  /**
   * @param {Reading | undefined} reading
   * @param {number} y Chooses among the cells of a heat map's column.
   */
  show(reading, y = 0.5) {
    this.reading = reading;
    this.tooltip.replaceChildren();
    this.drawCursor(reading?.x);
    if (!reading) return;
    const isColumn = this.data.marks === "cells";
    this.row = isColumn ? nearest(reading.rows, (row) => Math.abs((row[1] ?? 0) - y)) : undefined;
    const share = shareOf(reading.x, this.x);
    addHtml(this.tooltip, "b", "", reading.title);
    for (const [label, position, value] of this.row ? [this.row] : reading.rows) {
      const [classes, name] = this.data.labels[label];
      const line = addHtml(this.tooltip, "div");
      if (classes) addHtml(line, "i", classes);
      addHtml(line, "span", "", name);
      addHtml(line, "output", "", value);
      if (position === null) continue;
      const [cx, cy] = [percent(share), percent(1 - shareOf(position, this.y))];
      addSvg(this.cursor, "circle", { class: classes, cx, cy, r: "4" });
    }
    this.placeTooltip(share);
  }

  /**
   * Beside the cursor, on the side with more room, and within the window.
   * @param {number} share
   */
  placeTooltip(share) {
    this.tooltip.style.left = "0";
    const [cursorPx, widthPx] = [share * this.plot.clientWidth, this.tooltip.offsetWidth];
    const wanted = share < 0.5 ? cursorPx + TOOLTIP_GAP_PX : cursorPx - TOOLTIP_GAP_PX - widthPx;
    const least = TOOLTIP_GAP_PX - this.plot.getBoundingClientRect().left;
    const most = least + document.documentElement.clientWidth - widthPx - 2 * TOOLTIP_GAP_PX;
    this.tooltip.style.left = `${clamp(wanted, least, most)}px`;
  }

  /** @param {number | undefined} position */
  drawCursor(position) {
    this.cursor.replaceChildren();
    if (position === undefined) return;
    const x = percent(shareOf(position, this.x));
    addSvg(this.cursor, "line", { x1: x, x2: x, y2: "100%" });
  }

  /** @param {Extent} selection */
  drawSelection(selection) {
    this.show(undefined);
    const [left, right] = selection.map((position) => shareOf(position, this.x));
    addSvg(this.cursor, "rect", { x: percent(left), width: percent(right - left), height: "100%" });
  }
}

const views = Array.from(document.querySelectorAll("figure"), (figure) => new View(figure));

/** @type {(view: View) => View[]} */
const linkedTo = (view) => (view.data.time ? views.filter(({ data }) => data.time) : [view]);

function hideReadings() {
  for (const view of views) view.show(undefined);
}

/**
 * Marks the moment that `view` shows in the other charts over time.
 * @param {View} view
 */
function follow(view) {
  for (const other of views) if (other !== view) other.show(undefined);
  for (const other of linkedTo(view)) if (other !== view) other.drawCursor(view.reading?.x);
}

/**
 * @param {View} view
 * @param {Extent} extent
 */
function zoom(view, [low, high]) {
  const width = clamp(high - low, MIN_VIEW, 1);
  const left = clamp((low + high - width) / 2, 0, 1 - width);
  const linked = linkedTo(view);
  for (const each of linked) each.x = width > 0.999 ? WHOLE : [left, left + width];
  for (const each of linked) {
    const { scale } = each.data;
    const sharing = scale ? linked.filter(({ data }) => data.scale === scale) : [each];
    each.draw(sharing.flatMap((it) => it.reaches()));
  }
  hideReadings();
}

/** @param {View} view */
function listenToPointer(view) {
  /** @type {{x: number, clientX: number} | undefined} */
  let start;
  /** @type {(event: PointerEvent) => Extent | undefined} */
  const selection = (event) => {
    if (!start || Math.abs(event.clientX - start.clientX) < MIN_DRAG_PX) return undefined;
    const { x } = view.locate(event);
    return [Math.min(start.x, x), Math.max(start.x, x)];
  };
  const track = (/** @type {PointerEvent} */ event) => {
    const selected = selection(event);
    if (selected) view.drawSelection(selected);
    else view.showNearest(view.locate(event));
    follow(view);
  };
  view.plot.onpointerdown = (event) => {
    if (event.button !== 0) return;
    start = { x: view.locate(event).x, clientX: event.clientX };
    view.plot.setPointerCapture(event.pointerId);
    track(event);
  };
  view.plot.onpointermove = track;
  view.plot.onpointerup = (event) => {
    const selected = selection(event);
    start = undefined;
    if (selected) zoom(view, selected);
  };
  view.plot.onpointercancel = () => {
    start = undefined;
    hideReadings();
  };
  view.plot.onpointerleave = ({ pointerType }) => {
    // A finger leaves as it lifts, and what it tapped should stay.
    if (pointerType !== "touch") hideReadings();
  };
  view.plot.addEventListener("dblclick", () => zoom(view, WHOLE));
  view.zoomOut.addEventListener("click", () => {
    zoom(view, WHOLE);
    view.plot.focus({ preventScroll: true });
  });
}

/**
 * Moves to another reading, and takes the view along if it lies outside.
 * @param {View} view
 * @param {number} steps
 */
function step(view, steps) {
  const [all, y] = [view.data.readings, view.row?.[1] ?? undefined];
  const index = view.reading ? all.indexOf(view.reading) + steps : all.indexOf(view.readings()[0]);
  const reading = all[clamp(index, 0, all.length - 1)];
  const shift = reading.x - clamp(reading.x, ...view.x);
  if (shift) zoom(view, [view.x[0] + shift, view.x[1] + shift]);
  view.show(reading, y);
}

/** @param {View} view */
function listenToKeys(view) {
  const zoomBy = (/** @type {number} */ factor) => {
    const { reading, row } = view;
    const [middle, half] = [reading?.x ?? positionAt(0.5, view.x), (view.x[1] - view.x[0]) / 2];
    zoom(view, [middle - half * factor, middle + half * factor]);
    view.show(reading, row?.[1] ?? undefined);
  };
  const climb = (/** @type {number} */ steps) => {
    const rows = view.reading?.rows ?? [];
    const next = view.row && rows[rows.indexOf(view.row) + steps];
    if (next) view.show(view.reading, next[1] ?? undefined);
  };
  /** @type {Record<string, (() => void) | undefined>} */
  const actions = {
    ArrowLeft: () => step(view, -1),
    ArrowRight: () => step(view, 1),
    Home: () => view.show(view.readings().at(0)),
    End: () => view.show(view.readings().at(-1)),
    "+": () => zoomBy(0.5),
    "=": () => zoomBy(0.5),
    "-": () => zoomBy(2),
    Escape: () => zoom(view, WHOLE),
    ...(view.data.marks === "cells" && { ArrowUp: () => climb(1), ArrowDown: () => climb(-1) }),
  };
  view.plot.tabIndex = 0;
  view.plot.role = "application";
  view.plot.ariaLabel = `${view.svg.ariaLabel}. The arrow keys read its values.`;
  view.plot.onkeydown = (event) => {
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
    follow(view);
  };
  view.plot.onblur = () => view.show(undefined);
}

for (const view of views) {
  listenToPointer(view);
  listenToKeys(view);
}
document.addEventListener("pointerdown", hideReadings, { capture: true });
document.body.classList.add("scripted");
