// Remembers the scroll and focus of each entry in the browser's history. The browser's own attempt
// comes before a view has its data, and finds nothing to scroll.

/** @typedef {{page: number, boxes: [left: number, top: number][], focus: string}} Position */

const BOXES = ".scroll, .timeline, .output";
/** By the id that is each entry's `history.state`. @type {Map<unknown, Position>} */
const positions = new Map();
/** The entry whose view has loaded. @type {unknown} */
let loaded;

history.scrollRestoration = "manual";

/** Call it before a view is taken down. @param {HTMLElement} main */
export function savePosition(main) {
  const focused = main.querySelector(":focus");
  const href = focused?.getAttribute("href");
  positions.set(loaded, {
    page: scrollY,
    boxes: [...main.querySelectorAll(BOXES)].map((box) => [box.scrollLeft, box.scrollTop]),
    focus: href ? `[href="${CSS.escape(href)}"]` : focused instanceof HTMLCanvasElement ? "canvas" : "",
  });
  loaded = undefined;
}

/** Call it once a view has its data. @param {HTMLElement} main */
export function restorePosition(main) {
  if (history.state === null) history.replaceState(Math.random(), "");
  loaded = history.state;
  const position = positions.get(loaded);
  if (!position) return;
  main.querySelectorAll(BOXES).forEach((box, index) => box.scrollTo(...(position.boxes[index] ?? [0, 0])));
  scrollTo(0, position.page);
  const focused = position.focus && main.querySelector(position.focus);
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}
