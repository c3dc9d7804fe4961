// A run's steps as a graph: each is a box with its progress, to the right of all that it reads.

import { card, h, number, progress } from "./parts.js";

/** @import { Step } from "./api.js" */
/** A step's box, or a line that passes a column on the way from that step. @typedef {{step: number, isBox: boolean, y: number}} Place */

const SVG = "http://www.w3.org/2000/svg";
const BOX = { width: 152, height: 68 };
const GAP = { x: 44, y: 12 };
const LINE_HEIGHT = 4;

/** @param {Step[]} steps */
export function stepsCard(steps) {
  const { columns, depths, height } = layOut(steps);
  const width = columns.length * (BOX.width + GAP.x) - GAP.x;
  const left = (/** @type {number} */ column) => column * (BOX.width + GAP.x);
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  const graph = h("div.graph");
  graph.append(svg);
  Object.assign(graph.style, { width: `${width}px`, height: `${height}px` });

  columns.forEach((places, column) => {
    const [x, middle] = [left(column), left(column) - GAP.x / 2];
    for (const place of places) {
      for (const from of before(place, steps, columns[column - 1])) {
        const path = document.createElementNS(SVG, "path");
        const end = place.isBox ? "m-5 -4 l5 4 l-5 4" : `h${BOX.width}`;
        path.setAttribute("d", `M${x - GAP.x} ${from.y} C${middle} ${from.y} ${middle} ${place.y} ${x - 6} ${place.y} h6 ${end}`);
        svg.append(path);
      }
      if (!place.isBox) continue;
      const box = stepBox(steps[place.step], steps);
      const top = place.y - BOX.height / 2;
      Object.assign(box.style, { left: `${left(depths[place.step])}px`, top: `${top}px`, width: `${BOX.width}px`, height: `${BOX.height}px` });
      graph.append(box);
    }
  });
  return card("Steps", null, h("div.scroll.steps", graph));
}

/** @param {Step} step @param {Step[]} steps */
function stepBox(step, steps) {
  const parts = [
    step.is_open && step.total === 0 ? "not known yet" : `${number(step.done)} of ${number(step.total)}${step.is_open ? "+" : ""}`,
    step.failed > 0 && `${number(step.failed)} failed`,
    step.running > 0 && `${number(step.running)} running`,
    step.skipped > 0 && `${number(step.skipped)} skipped`,
  ].filter((part) => part);
  const kind = step.failed > 0 ? ".failed" : step.running > 0 ? ".running" : "";
  const box = h(`div.step${kind}`, h("strong", step.name), progress(step), h("span.dim", parts.slice(0, 2).join(" · ")));
  const reads = step.reads.map((index) => steps[index].name).join(", ");
  box.title = `${step.name}: ${parts.join(", ")}${reads ? `; reads ${reads}` : ""}`;
  return box;
}

/** The places of the column before that lead to this one. @param {Place} place @param {Step[]} steps @param {Place[]} [column] */
function before(place, steps, column = []) {
  const sources = place.isBox ? steps[place.step].reads : [place.step];
  return column.filter(({ step }) => sources.includes(step));
}

/** Lines get room of their own in each column that they pass, so that none runs under a box. @param {Step[]} steps */
function layOut(steps) {
  /** @type {number[]} */
  const depths = [];
  /** @type {number[]} */
  const lastReaders = [];
  /** @type {Place[][]} */
  const columns = [];
  steps.forEach(({ reads }, step) => {
    const depth = Math.max(-1, ...reads.map((read) => depths[read])) + 1;
    depths.push(depth);
    lastReaders.push(depth);
    for (const read of reads) lastReaders[read] = Math.max(lastReaders[read], depth);
    (columns[depth] ??= []).push({ step, isBox: true, y: 0 });
  });
  lastReaders.forEach((last, step) => {
    for (let column = depths[step] + 1; column < last; column++) columns[column].push({ step, isBox: false, y: 0 });
  });

  const room = (/** @type {Place} */ place) => (place.isBox ? BOX.height : LINE_HEIGHT) + GAP.y;
  const heights = columns.map((places) => places.reduce((sum, place) => sum + room(place), 0));
  const height = Math.max(0, ...heights);
  columns.forEach((places, column) => {
    // Level with what leads to it, as far as can be, which keeps lines from crossing.
    for (const place of places) {
      const from = before(place, steps, columns[column - 1]);
      place.y = from.reduce((sum, { y }) => sum + y / from.length, 0);
    }
    let top = (height - heights[column]) / 2;
    for (const place of places.sort((a, b) => a.y - b.y)) {
      place.y = top + room(place) / 2;
      top += room(place);
    }
  });
  return { columns, depths, height };
}
