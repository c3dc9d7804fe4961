// Draws a stretch of a job's timeline: a lane for each slot, a colour for each stage, and transfers.

import { card, h, number, show, time } from "./parts.js";

/**
 * @typedef {[start: number, end: number, task: number, stage: number, failed: boolean, running: boolean]} Bar
 * @typedef {{node: string, label: string, track: string, bars: Bar[]}} Lane
 * @typedef {{first: number, through: number, latest: number, stages: string[], lanes: Lane[],
 *   hidden_lanes: number}} Timeline
 * @typedef {{lane: Lane, top: number, height: number, startsNode: boolean}} Row
 * @typedef {{from: number, to: number}} Period
 */

const STAGE_COLOURS = 6;
const LABEL_WIDTH = 168;
const AXIS_HEIGHT = 22;
const NODE_GAP = 12;
const REFRESH_MS = 2000;
/** A press that moves less than this many pixels is a click. */
const DRAG = 4;

/** @param {import("./main.js").Poll} poll @param {string} job */
export function timelineCard(poll, job) {
  const canvas = Object.assign(document.createElement("canvas"), { role: "img", height: 0 });
  const [legend, caption, tip, selection] = [h("div.legend"), h("span"), h("div.tip"), h("div.selection")];
  const slider = Object.assign(document.createElement("input"), { type: "range", ariaLabel: "Which tasks to show" });
  const unzoom = Object.assign(h("button", "Zoom out"), { onclick: () => zoomTo(null) });
  for (const element of [tip, selection, slider, unzoom]) element.hidden = true;

  /** @type {Row[]} */ let rows = [];
  /** @type {string[]} */ let stages = [];
  /** @type {Period} */ let whole = { from: 0, to: 1 };
  /** @type {?Period} */ let zoom = null;
  /** @type {?number} */ let pressedAt = null;
  let stretch = "";

  const redraw = () => draw(canvas, rows, zoom ?? whole);
  /** @param {?Period} period */
  const zoomTo = (period) => {
    zoom = period;
    unzoom.hidden = !period;
    redraw();
  };
  /** @param {number} x */
  const timeAt = (x) => {
    const { from, to } = zoom ?? whole;
    return from + ((to - from) * Math.max(0, x - LABEL_WIDTH)) / (canvas.clientWidth - LABEL_WIDTH);
  };
  /** @param {PointerEvent} event */
  const barAt = ({ offsetX: x, offsetY: y }) => {
    const lane = rows.find(({ top, height }) => x >= LABEL_WIDTH && y >= top && y <= top + height)?.lane;
    const bar = lane?.bars.find(([start, end]) => start <= timeAt(x + 1) && end >= timeAt(x - 1));
    return lane && bar && { lane, bar };
  };

  const refresh = poll(
    () => `jobs/${job}/timeline${stretch}`,
    (/** @type {Timeline} */ data) => {
      [rows, stages, whole] = [layOut(data.lanes), data.stages, extent(data.lanes)];
      const shown = data.through - data.first + 1;
      Object.assign(slider, { hidden: shown >= data.latest, min: shown, max: data.latest });
      if (!stretch) slider.value = slider.max;
      canvas.ariaLabel = `Timeline with ${data.lanes.length} lanes`;
      show(legend, ...legendOf(data));
      show(caption, captionOf(data));
      redraw();
      return REFRESH_MS;
    },
  );
  slider.onchange = () => {
    stretch = slider.value === slider.max ? "" : `?through=${slider.value}`;
    zoomTo(null);
    refresh();
  };
  canvas.onpointerdown = (event) => {
    pressedAt = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const found = pressedAt === null && barAt(event);
    [tip.hidden, selection.hidden] = [!found, pressedAt === null];
    canvas.style.cursor = found ? "pointer" : "";
    if (pressedAt !== null) {
      selection.style.left = `${Math.min(pressedAt, event.offsetX)}px`;
      selection.style.width = `${Math.abs(pressedAt - event.offsetX)}px`;
    } else if (found) {
      const [start, end, task, stage, failed, running] = found.bar;
      const what = running ? "running" : found.lane.track === "slot" ? stages[stage] : found.lane.track;
      show(tip, h("strong", `Task ${task}`), ` ${what}, ${time(end - start)}${failed ? ", failed" : ""}`);
      tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24)}px`;
      tip.style.top = `${event.clientY + 16}px`;
    }
  };
  canvas.onpointerup = (event) => {
    const [from, to] = [pressedAt ?? event.offsetX, event.offsetX].sort((a, b) => a - b);
    const found = barAt(event);
    [pressedAt, selection.hidden] = [null, true];
    if (to - from < DRAG && found) location.hash = `#/jobs/${job}/tasks/${found.bar[2]}`;
    else if (to - from >= DRAG && timeAt(to) - timeAt(from) > 1e-4) zoomTo({ from: timeAt(from), to: timeAt(to) });
  };
  canvas.onpointerleave = () => (tip.hidden = true);
  const plot = h("div.plot", canvas, selection);
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(plot);

  return card("Timeline", legend, h("div.timeline", plot), h("div.caption", caption, slider, unzoom), tip);
}

/** @param {Timeline} data */
function legendOf({ stages, lanes }) {
  const has = (/** @type {string} */ track) => lanes.some((lane) => lane.track === track);
  return [
    ...stages.map((name, index) => h(`span.stage-${index % STAGE_COLOURS}`, name)),
    has("download") && h("span.download", "download"),
    has("upload") && h("span.upload", "upload"),
    lanes.some(({ bars }) => bars.some((bar) => bar[5])) && h("span.unfinished", "still running"),
    lanes.some(({ bars }) => bars.some((bar) => bar[4])) && h("span.failed", "failed"),
  ];
}

/** @param {Timeline} data */
function captionOf({ first, through, latest, lanes, hidden_lanes }) {
  if (lanes.length === 0) return "No task has run.";
  const isPart = through - first + 1 < latest;
  const part = isPart ? `Results ${number(first)} to ${number(through)} of ${number(latest)}. ` : "";
  const hidden = hidden_lanes > 0 ? `${number(hidden_lanes)} more lanes are not shown. ` : "";
  return `${part}${hidden}Drag to zoom; click a task for its output.`;
}

/** @param {Lane[]} lanes @returns {Row[]} */
function layOut(lanes) {
  let bottom = AXIS_HEIGHT;
  return lanes.map((lane, index) => {
    const startsNode = lane.node !== lanes[index - 1]?.node;
    const height = lane.track === "download" || lane.track === "upload" ? 4 : 13;
    const top = bottom + (startsNode ? NODE_GAP : 2);
    bottom = top + height;
    return { lane, top, height, startsNode };
  });
}

/** @param {Lane[]} lanes @returns {Period} */
function extent(lanes) {
  const from = Math.min(...lanes.map(({ bars }) => bars[0][0]));
  return { from, to: Math.max(from + 1e-3, ...lanes.map(({ bars }) => bars[bars.length - 1][1])) };
}

/** @param {HTMLCanvasElement} canvas @param {Row[]} rows @param {Period} period */
function draw(canvas, rows, { from, to }) {
  const last = rows.at(-1);
  const [width, height] = [canvas.clientWidth, last ? last.top + last.height + 6 : 0];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  if (!context || !last || width <= LABEL_WIDTH) return;
  const style = getComputedStyle(canvas);
  const paint = (/** @type {string} */ name) => (context.fillStyle = style.getPropertyValue(`--${name}`));
  const x = (/** @type {number} */ at) => LABEL_WIDTH + ((at - from) / (to - from)) * (width - LABEL_WIDTH);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  context.font = `11px ${style.fontFamily}`;

  const step = tickStep((to - from) / ((width - LABEL_WIDTH) / 90));
  for (let tick = Math.ceil(from / step) * step; tick < to; tick += step) {
    paint("line");
    context.fillRect(Math.round(x(tick)), 4, 1, height);
    paint("dim");
    const digits = Math.max(0, -Math.floor(Math.log10(step)));
    const label = step < 15 ? `${tick.toFixed(digits)} s` : time(tick);
    if (x(tick) + 4 + context.measureText(label).width < width) context.fillText(label, x(tick) + 4, 10);
  }

  for (const { lane, top, height, startsNode } of rows) {
    if (startsNode) {
      paint("line");
      context.fillRect(0, top - NODE_GAP / 2, width, 1);
      paint("text");
      context.font = `600 12px ${style.fontFamily}`;
      context.fillText(lane.node, 0, top + 7, LABEL_WIDTH - 76);
      context.font = `11px ${style.fontFamily}`;
    }
    paint("dim");
    if (height > 10) context.fillText(lane.label, LABEL_WIDTH - 8 - context.measureText(lane.label).width, top + 7);
    /** @param {Bar} bar @param {string} colour @param {number} narrowest */
    const fill = ([start, end], colour, narrowest) => {
      if (end < from || start > to) return;
      const [left, right] = [x(Math.max(start, from)), x(Math.min(end, to))];
      paint(colour);
      context.fillRect(left, top, Math.max(narrowest, right - left - (right - left > 4 ? 1 : 0)), height);
    };
    for (const bar of lane.bars) {
      const colour = lane.track === "slot" ? `stage-${bar[3] % STAGE_COLOURS}` : lane.track;
      fill(bar, bar[5] ? "unfinished" : colour, 0.5);
    }
    // Last and wider, so that a quick failure shows among thousands of successes.
    for (const bar of lane.bars) if (bar[4]) fill(bar, "failed", 2);
  }
}

/** The smallest round number of seconds that is at least this long. @param {number} least */
function tickStep(least) {
  const unit = least <= 10 ? 10 ** Math.floor(Math.log10(least)) : least <= 1800 ? 15 : 3600;
  const multiples = least <= 10 ? [1, 2, 5, 10] : [1, 2, 4, 8, 20, 40, 60, 120];
  return unit * (multiples.find((multiple) => unit * multiple >= least) ?? Math.ceil(least / unit));
}
