// A job's timeline: which stretch of it shows, and what the pointer and the keys do with it.

import { button, card, h, number, show, time } from "./parts.js";
import { axisLabels, barAt, draw, layOut, Scale, STAGE_COLOURS } from "./plot.js";

/** @import { Bar, Period, Timeline } from "./api.js" */
/** @import { PlacedBar, Row } from "./plot.js" */

const REFRESH_MS = 2000;
/** A press that moves less than this many pixels is a click. */
const DRAG = 4;
const SHORTEST_ZOOM_SECONDS = 1e-4;
const KEYS = "Arrows choose a task, Enter opens it, + and − zoom.";

/**
 * The choice `through` is the slider's. `zoom` is a period and the stretch that it lies in, which
 * would otherwise move on as a running job's tasks end. `bar` is the one that the keys are on.
 * @param {import("./poll.js").Poll} poll @param {string} job @param {import("./choices.js").Choices} choices
 */
export function timelineCard(poll, job, choices) {
  const canvas = Object.assign(document.createElement("canvas"), {
    role: "application",
    ariaLabel: `Timeline. ${KEYS}`,
    tabIndex: 0,
    height: 0,
  });
  const [legend, axis, tip, selection] = [h("div.legend"), h("div.axis"), h("div.tip"), h("div.selection")];
  const [caption, help] = [h("span"), Object.assign(h("span"), { role: "status" })];
  const slider = Object.assign(document.createElement("input"), { type: "range", ariaLabel: "Which tasks to show" });
  const unzoom = button("Zoom out", () => {
    canvas.focus({ preventScroll: true });
    zoomTo(null);
  });
  const plot = h("div.plot", canvas, selection);
  const scroller = h("div.timeline", axis, plot);
  for (const element of [tip, selection, slider, unzoom]) element.hidden = true;

  /** @type {?Timeline} */ let data = null;
  /** @type {Row[]} */ let rows = [];
  /** @type {?number} */ let pressedAt = null;
  let chosenName = choices.get("bar");

  const whole = () => data?.period ?? { from: 0, to: 1 };
  const scale = () => {
    const [from, to] = choices.numbers("zoom");
    return new Scale(from < to ? { from, to } : whole(), canvas.clientWidth);
  };
  const chosen = () => rows.flatMap(placedBars).find((placed) => nameOf(placed) === chosenName);
  const redraw = () => {
    const hasKeys = canvas.matches(":focus-visible");
    const outlined = hasKeys ? chosen() : undefined;
    const hint = hasKeys ? KEYS : "Drag to zoom; click a task for its output.";
    unzoom.hidden = choices.get("zoom") === "";
    show(help, data && outlined && `${describe(outlined, data)}. `, rows.length > 0 && hint);
    show(axis, ...(rows.length > 0 ? axisLabels(scale()) : []));
    draw(canvas, rows, scale(), outlined);
  };
  /** @param {?Period} period */
  const zoomTo = (period) => {
    if (!data || (period && period.to - period.from < SHORTEST_ZOOM_SECONDS)) return;
    choices.set("zoom", period ? [Number(period.from.toFixed(6)), Number(period.to.toFixed(6)), data.through] : []);
    redraw();
    refresh();
  };
  /** @param {PlacedBar} placed */
  const open = (placed) => {
    choices.set("bar", nameOf(placed));
    location.hash = `#/jobs/${job}/tasks/${placed.bar[2]}`;
  };

  const refresh = poll(
    () => {
      const through = choices.numbers("zoom").at(2) ?? choices.numbers("through").at(0);
      return `jobs/${job}/timeline?${through === undefined ? "" : `through=${through}`}`;
    },
    (fetched) => {
      [data, rows] = [fetched, layOut(fetched.lanes)];
      const length = data.through - data.first + 1;
      Object.assign(slider, { hidden: length >= data.latest, min: length, max: data.latest });
      if (!slider.matches(":active")) slider.valueAsNumber = data.through;
      show(legend, ...legendOf(data));
      show(caption, captionOf(data));
      redraw();
      return REFRESH_MS;
    },
  );
  slider.onchange = () => {
    choices.set("through", slider.value === slider.max ? "" : slider.value);
    zoomTo(null);
  };

  canvas.onpointerdown = (event) => {
    pressedAt = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const found = pressedAt === null && barAt(rows, scale(), event.offsetX, event.offsetY);
    [tip.hidden, selection.hidden] = [!found, pressedAt === null];
    canvas.style.cursor = found ? "pointer" : "";
    if (pressedAt !== null) {
      selection.style.left = `${Math.min(pressedAt, event.offsetX)}px`;
      selection.style.width = `${Math.abs(pressedAt - event.offsetX)}px`;
    } else if (found && data) {
      show(tip, describe(found, data));
      tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
      tip.style.top = `${event.clientY + 16}px`;
    }
  };
  canvas.onpointerup = (event) => {
    const [left, right] = [pressedAt ?? event.offsetX, event.offsetX].sort((a, b) => a - b);
    const found = barAt(rows, scale(), event.offsetX, event.offsetY);
    [pressedAt, selection.hidden] = [null, true];
    if (right - left >= DRAG) zoomTo({ from: scale().seconds(left), to: scale().seconds(right) });
    else if (found) open(found);
  };
  canvas.onpointercancel = () => ([pressedAt, selection.hidden] = [null, true]);
  canvas.onpointerleave = () => (tip.hidden = true);

  /** Zooms about a bar, by a factor of the period's length. @param {Bar} bar @param {number} factor */
  const zoomAbout = (bar, factor) => zoomTo(centred(bar, (scale().to - scale().from) * factor, whole()));
  /** @param {PlacedBar} placed */
  const choose = (placed) => {
    const { row, bar } = placed;
    chosenName = nameOf(placed);
    scroller.scrollTop = Math.min(row.top - 24, Math.max(scroller.scrollTop, row.top + 48 - scroller.clientHeight));
    if (overlaps(bar, scale())) redraw();
    else zoomAbout(bar, 1);
  };
  canvas.onkeydown = (event) => {
    const earlier = chosen();
    const current = earlier ?? rows.flatMap(placedBars).find(({ bar }) => overlaps(bar, scale()));
    if (!current || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key.startsWith("Arrow")) choose(earlier ? neighbour(rows, earlier, event.key, whole()) : current);
    else if (event.key === "+" || event.key === "=") zoomAbout(current.bar, 0.5);
    else if (event.key === "-") zoomAbout(current.bar, 2);
    else if (event.key === "Escape") zoomTo(null);
    else if (event.key === "Enter") open(current);
    else return;
    event.preventDefault();
  };
  canvas.onfocus = canvas.onblur = redraw;
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(plot);

  return card("Timeline", legend, scroller, h("div.caption", h("p", caption, help), slider, unzoom), tip);
}

/** @param {Row} row @returns {PlacedBar[]} */
function placedBars(row) {
  return row.lane.bars.map((bar) => ({ row, bar }));
}

/** Finds a bar again after a refresh. @param {PlacedBar} placed */
function nameOf({ row, bar }) {
  return `${bar[2]}_${bar[3]}_${row.lane.track}`;
}

/** @param {Bar} bar @param {Period} period */
function overlaps([start, end], { from, to }) {
  return end >= from && start <= to;
}

/** A period of this length about a bar, unless that is the whole. @param {Bar} bar @param {number} length @param {Period} whole */
function centred([start, end], length, whole) {
  if (length >= 0.99 * (whole.to - whole.from)) return null;
  const from = Math.max(whole.from, Math.min((start + end - length) / 2, whole.to - length));
  return { from, to: from + length };
}

/** The bar that an arrow leads to. @param {Row[]} rows @param {PlacedBar} from @param {string} key @param {Period} whole */
function neighbour(rows, from, key, whole) {
  const step = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
  const reachable = (/** @type {Row} */ row) => placedBars(row).filter(({ bar }) => overlaps(bar, whole));
  if (key === "ArrowLeft" || key === "ArrowRight") {
    const lane = reachable(from.row);
    return lane[lane.findIndex(({ bar }) => bar === from.bar) + step] ?? from;
  }
  const lanes = rows.map(reachable).filter((lane) => lane.length > 0);
  const lane = lanes[lanes.findIndex(([{ row }]) => row === from.row) + step] ?? [from];
  const middle = (from.bar[0] + from.bar[1]) / 2;
  return lane.find(({ bar }) => bar[1] >= middle) ?? lane[lane.length - 1];
}

/** @param {PlacedBar} placed @param {Timeline} data */
function describe({ row: { lane }, bar: [start, end, task, stage, failed, running] }, { stages }) {
  const what = running ? "running" : lane.track === "slot" ? stages[stage] : lane.track;
  return `Task ${task}: ${what}, ${time(end - start)}${failed ? ", failed" : ""}`;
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
function captionOf({ first, through, latest, shown_tasks, total_tasks, lanes, hidden_lanes }) {
  const isPart = through - first + 1 < latest;
  if (lanes.length === 0 && !isPart) return "No task has run.";
  const part = isPart ? `Showing ${number(shown_tasks)} of ${number(total_tasks)} tasks. ` : "";
  return `${part}${hidden_lanes > 0 ? `${number(hidden_lanes)} more lanes are not shown. ` : ""}`;
}
