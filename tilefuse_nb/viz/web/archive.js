// Finds a picture among those that an HTML file holds. archive.py gathers them, and scene.py defines a position.

/** @typedef {[first: number, zoom: number, at: number[][], shown: number[][], isTimed: boolean]} Position */
/** @typedef {[at: number[] | null, positions: Position[], packed: number]} Held */
/** @typedef {{looks: import("./dom.js").Looks, settings: Record<string, string[]>, opening: Wish, packed: string[],
 *   aliases: Record<string, string>, pictures: Record<string, Held[]>,
 *   sidebars: Record<string, {verdict: [string, string] | null, panes: number[], showsIr: boolean}>}} Archive */
/** @typedef {import("./dom.js").Patch & {at?: number[], zoom?: number[]}} Wish A choice, or a patch to one. */
/** @typedef {{held: Held, choice: Wish, isExact: boolean}} Found */

const [ELSEWHERE, IN_PANEL, THERE] = [0, 1, 2];
// What to let go of, in turn, until the file has a picture.
const SETTINGS = [[], ["time"], ["axes", "tensor", "warp", "beside", "shows_buffers"]];
const SUBJECT = [["op"], ["rewrite"], ["step"]]; // only for a tab: other clicks mean nothing to another op

/** @param {Archive} archive @param {Wish} choice */
export function sidebarOf({ aliases, settings }, choice) {
  const op = settings[String(choice.view)].includes("op") ? choice.op : null;
  return aliases[JSON.stringify([choice.view, choice.step, choice.rewrite, op])];
}

/** @param {Archive} archive @param {Wish} choice */
function candidates(archive, choice) {
  const settings = archive.settings[String(choice.view)].flatMap((name) => (name === "op" ? [] : [choice[name]]));
  return archive.pictures[sidebarOf(archive, choice) + JSON.stringify(settings)] ?? [];
}

/** How near a picture comes to a choice, at each level of the nest. @param {Held} held @param {Wish} choice */
function nearness([asked, positions], { at, zoom }) {
  return positions.map(([first, own, spans, shown, isTimed], depth) => {
    /** @param {number[][]} ends */
    const has = (ends) => ends.every(([low, high], n) => low <= (at?.[first + n] ?? 0) && (at?.[first + n] ?? 0) <= high);
    if (own !== (zoom?.[depth] ?? 0)) return ELSEWHERE;
    if (!at) return asked ? IN_PANEL : THERE;
    return isTimed || has(spans) ? THERE : has(shown) ? IN_PANEL : ELSEWHERE;
  });
}

/** The least nearness that honours a click: its own level and those outside it must be the ones picked.
 *  @param {Held} from @param {Wish} choice @param {Wish} patch */
function demands(from, choice, patch) {
  if (patch.zoom) {
    const depth = from[1].findIndex(([, zoom], n) => zoom !== patch.zoom?.[n]);
    return [...Array(Math.max(depth, 0)).fill(patch.at ? THERE : ELSEWHERE), IN_PANEL];
  }
  return patch.at ? Array(nearness(from, choice).findLastIndex((near) => near < THERE) + 1).fill(THERE) : [];
}

/** The very picture, or else the nearest that honours the click.
 *  @param {Archive} archive @param {Held | null} from @param {Wish} wanted @param {Wish} patch
 *  @returns {Found | null} */
export function find(archive, from, wanted, patch) {
  const [choice, least] = [{ ...wanted }, from ? demands(from, wanted, patch) : []];
  let isWhole = true;
  for (const names of patch.view ? [...SETTINGS, ...SUBJECT] : SETTINGS) {
    for (const name of names.filter((name) => name in choice && (patch[name] ?? null) === null)) {
      delete choice[name];
      isWhole = false;
    }
    /** @type {{held: Held, near: number[]} | undefined} */
    let best;
    for (const held of candidates(archive, choice)) {
      const near = nearness(held, choice);
      if (least.some((demand, depth) => near[depth] < demand)) continue;
      if (!best || near.join("") > best.near.join("")) best = { held, near };
    }
    if (best) return { held: best.held, choice, isExact: isWhole && best.near.every((near) => near === THERE) };
  }
  return null;
}

/** The choice, moved to where the picture is. @param {Found} found @returns {Wish} */
export function settled({ held: [asked, positions], choice }) {
  if (!positions.length || !(asked || choice.at)) return choice;
  const at = [...(choice.at ?? asked ?? [])];
  for (const [first, , spans] of positions)
    spans.forEach(([low, high], n) => (at[first + n] = Math.max(low, Math.min(at[first + n] ?? 0, high))));
  return { ...choice, at, zoom: positions.map(([, zoom]) => zoom) };
}
