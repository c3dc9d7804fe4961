// Where a timeline's lanes and bars lie, and how they are painted.

import { h, time } from "./parts.js";

/** @import { Bar, Lane, Period } from "./api.js" */
/**
 * @typedef {{lane: Lane, top: number, height: number, startsNode: boolean}} Row
 * @typedef {{row: Row, bar: Bar}} PlacedBar
 */

export const STAGE_COLOURS = 6;
const LABEL_WIDTH = 72;
const NODE_HEADING_HEIGHT = 26;
const LEAST_TICK_SPACING = 70;

/** Converts between seconds and pixels. */
export class Scale {
  /** @param {Period} period @param {number} width Of the whole plot, labels included. */
  constructor({ from, to }, width) {
    this.from = from;
    this.to = to;
    this.width = width;
    this.secondsPerPixel = (to - from) / Math.max(1, width - LABEL_WIDTH);
  }

  /** @param {number} seconds */
  x(seconds) {
    return LABEL_WIDTH + (seconds - this.from) / this.secondsPerPixel;
  }

  /** @param {number} x */
  seconds(x) {
    return this.from + Math.max(0, x - LABEL_WIDTH) * this.secondsPerPixel;
  }

  /** Round times, each with its place and label. */
  ticks() {
    const step = tickStep(this.secondsPerPixel * LEAST_TICK_SPACING);
    const digits = Math.max(0, -Math.floor(Math.log10(step)));
    // `time` leaves out fractions after a minute, and seconds after an hour.
    const isCoarse = step >= (this.to < 3600 ? 15 : 60);
    const first = Math.ceil(this.from / step);
    return Array.from({ length: Math.ceil(this.to / step) - first }, (_, index) => {
      const seconds = (first + index) * step;
      return { x: this.x(seconds), label: isCoarse && seconds > 0 ? time(seconds) : `${seconds.toFixed(digits)} s` };
    });
  }
}

/** @param {Lane[]} lanes @returns {Row[]} */
export function layOut(lanes) {
  let bottom = 0;
  return lanes.map((lane, index) => {
    const startsNode = lane.node !== lanes[index - 1]?.node;
    const height = lane.track === "download" || lane.track === "upload" ? 4 : 13;
    const top = bottom + (startsNode ? NODE_HEADING_HEIGHT : 2);
    bottom = top + height;
    return { lane, top, height, startsNode };
  });
}

/** @param {Row[]} rows @param {Scale} scale @param {number} x @param {number} y @returns {PlacedBar | undefined} */
export function barAt(rows, scale, x, y) {
  const row = rows.find(({ top, height }) => x >= LABEL_WIDTH && y >= top && y <= top + height);
  const bar = row?.lane.bars.find(([start, end]) => start <= scale.seconds(x + 1) && end >= scale.seconds(x - 1));
  return row && bar && { row, bar };
}

/** The time axis is not on the canvas, so that it stays in view while the lanes scroll. @param {Scale} scale */
export function axisLabels(scale) {
  const fitting = scale.ticks().filter(({ x, label }) => x + 4 + 6.5 * label.length < scale.width);
  return fitting.map(({ x, label }) => {
    const element = h("span", label);
    element.style.left = `${Math.round(x)}px`;
    return element;
  });
}

/** @param {HTMLCanvasElement} canvas @param {Row[]} rows @param {Scale} scale @param {PlacedBar | undefined} outlined */
export function draw(canvas, rows, scale, outlined) {
  const last = rows.at(-1);
  const [width, height] = [scale.width, last ? last.top + last.height + 6 : 0];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  if (!context || !last || width <= LABEL_WIDTH) return;
  const style = getComputedStyle(canvas);
  const paint = (/** @type {string} */ name) => (context.fillStyle = style.getPropertyValue(`--${name}`));
  /** @param {PlacedBar} placed @param {number} narrowest @returns {[number, number, number, number]} */
  const box = ({ row, bar: [start, end] }, narrowest) => {
    const [left, right] = [scale.x(Math.max(start, scale.from)), scale.x(Math.min(end, scale.to))];
    return [left, row.top, Math.max(narrowest, right - left - (right - left > 4 ? 1 : 0)), row.height];
  };
  const isInView = (/** @type {Bar} */ [start, end]) => end >= scale.from && start <= scale.to;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";

  paint("line");
  for (const { x } of scale.ticks()) context.fillRect(Math.round(x), 0, 1, height);

  for (const row of rows) {
    const { lane, top } = row;
    if (row.startsNode) {
      paint("line");
      context.fillRect(0, top - NODE_HEADING_HEIGHT + 5, width, 1);
      paint("text");
      context.font = `600 12px ${style.fontFamily}`;
      context.fillText(lane.node, 0, top - 10, width);
      context.font = `11px ${style.fontFamily}`;
    }
    paint("dim");
    if (row.height > 10) context.fillText(lane.label, 0, top + 7, LABEL_WIDTH - 4);
    const bars = lane.bars.filter(isInView);
    for (const bar of bars) {
      paint(bar[5] ? "unfinished" : lane.track === "slot" ? `stage-${bar[3] % STAGE_COLOURS}` : lane.track);
      context.fillRect(...box({ row, bar }, 0.5));
    }
    // Last and wider, so that a quick failure shows among thousands of successes.
    paint("failed");
    for (const bar of bars) if (bar[4]) context.fillRect(...box({ row, bar }, 2));
  }

  if (outlined && isInView(outlined.bar)) {
    Object.assign(context, { strokeStyle: paint("text"), lineWidth: 2 });
    context.strokeRect(...box(outlined, 2));
  }
}

/** The smallest round number of seconds that is at least this long. @param {number} least */
function tickStep(least) {
  const unit = least <= 10 ? 10 ** Math.floor(Math.log10(least)) : least <= 1800 ? 15 : 3600;
  const multiples = least <= 10 ? [1, 2, 5, 10] : [1, 2, 4, 8, 20, 40, 60, 120];
  return unit * (multiples.find((multiple) => unit * multiple >= least) ?? Math.ceil(least / unit));
}
