// Keeps a view's data fresh, and says so when it is not.

/**
 * Fetches `path()` now and then again and again, for as long as the view is open. `show` may return
 * the milliseconds to wait. The result fetches again at once, for when `path()` has changed.
 * @typedef {<Path extends string>(
 *   path: () => Path, show: (data: import("./api.js").Reply<Path>) => number | void) => () => void} Poll
 */

const REFRESH_MS = 1000;
const STALE_AFTER_MS = 4000;
const STALE = "No answer from `cluster web`. What you see may be out of date.";

/**
 * `onProblem` gets "" once all is well again. `onLoaded` is called when every poll has had an answer.
 * @param {AbortSignal} closed @param {{onProblem: (problem: string) => void, onLoaded: () => void}} listeners
 * @returns {Poll}
 */
export function poller(closed, { onProblem, onLoaded }) {
  /** @type {Map<unknown, string>} */
  const problems = new Map();
  const loading = new Set();
  /** Runs from a request until any is answered. @type {number | undefined} */
  let staleTimer;
  closed.addEventListener("abort", () => clearTimeout(staleTimer));

  return (path, show) => {
    let latest = 0;
    const fetchOnce = async () => {
      const turn = ++latest;
      const isWanted = () => turn === latest && !closed.aborted;
      staleTimer ??= setTimeout(() => onProblem([...problems.values()][0] ?? STALE), STALE_AFTER_MS);
      const answer = await get(path(), closed);
      if (!isWanted()) return;
      clearTimeout(staleTimer);
      staleTimer = undefined;
      if ("problem" in answer) problems.set(path, answer.problem);
      else problems.delete(path);
      onProblem([...problems.values()][0] ?? "");
      const wait = ("data" in answer ? show(answer.data) : undefined) ?? REFRESH_MS;
      if (loading.delete(path) && loading.size === 0) onLoaded();
      // Frames stop in a hidden tab, and so does the polling.
      setTimeout(() => requestAnimationFrame(() => isWanted() && refresh()), wait);
    };
    const refresh = () => void fetchOnce();
    loading.add(path);
    refresh();
    return refresh;
  };
}

/**
 * @template {string} Path
 * @param {Path} path @param {AbortSignal} signal
 * @returns {Promise<{data: import("./api.js").Reply<Path>} | {problem: string}>}
 */
async function get(path, signal) {
  try {
    const reply = await fetch(`api/${path}`, { signal });
    if (!reply.ok) return { problem: await reply.text() };
    /** @type {unknown} */
    const data = await reply.json();
    return { data: /** @type {import("./api.js").Reply<Path>} */ (data) };
  } catch {
    return { problem: "`cluster web` has stopped" };
  }
}
