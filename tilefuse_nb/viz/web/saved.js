// The explorer of an HTML file. It offers only the clicks that the file can answer.
import { find, settled, sidebarOf } from "./archive.js";
import { explorer, patched } from "./explorer.js";

/** @import {Archive as SavedArchive, Found as SavedPicture, Wish as SavedWish} from "./archive.js" */
/** @import {Scene as SavedScene} from "./scene.js" */
/** @typedef {[zone: number, mark: number, times: number[]]} Marker As in scene.py. */
/** @typedef {(patch: SavedWish) => SavedPicture | null} Finder */

const NEAREST = "This file does not hold that very picture, so this is the nearest one. A notebook draws them all.";
const SHUT = "This file does not hold the inside of that one. Those with a dot open, and in a notebook all do.";

/** @param {string} packed */
function unpacked(packed) {
  const bytes = new Blob([Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0))]);
  return new Response(bytes.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @param {SavedScene} scene @param {number} zone */
const spotsIn = ({ spots, zones }, zone) => spots.slice(zones[zone][1], zones[zone][2]);

/** The induction variables that some clicks set differently. @param {(SavedWish | null)[]} patches */
function variablesOf(patches) {
  const [first = [], ...others] = patches.flatMap((patch) => (patch?.at ? [patch.at] : []));
  return [...first.keys()].filter((n) => others.some((other) => other[n] !== first[n]));
}

/** Selects the chosen tile of the innermost level, which needs no picture of its own.
 *  @param {SavedScene} scene @param {Marker} marker @param {SavedWish} choice */
function mark(scene, [zone, outline, times], { at, time }) {
  const [spots, [, first, , start]] = [spotsIn(scene, zone), scene.zones[zone]];
  const picks = spots.map((spot) => /** @type {SavedWish | null} */ (spot[5]));
  const variables = variablesOf(picks);
  const chosen = picks.findIndex((pick) => at && pick && variables.every((n) => pick.at?.[n] === (at[n] ?? 0)));
  if (chosen < 0) return;
  const [rect, says, marks, lit] = spots[chosen];
  scene.marks[outline][1] = rect;
  scene.zones[zone][3] = first + chosen;
  if (time === undefined) scene.rest = [rect, says, marks, lit, [], null];
  for (const control of scene.controls)
    if (control[0] === "player" && times.length) control[2] += times[chosen] - times[start - first];
}

/** One picture serves many choices, so its clicks must set only their own variables, and keep the choice's others.
 *  @param {SavedWish} patch @param {number[]} own @param {SavedWish} choice @returns {SavedWish} */
const rebased = (patch, own, { at }) =>
  patch.at && at ? { ...patch, at: patch.at.map((value, n) => (own.includes(n) ? value : (at[n] ?? value))) } : patch;

/** Returns what the spots say that do not open.
 *  @param {SavedScene} scene @param {SavedWish} choice @param {Finder} finds */
function offerSpots(scene, choice, finds) {
  const [shut, dotted] = [new Set(), new Set()];
  for (const zone of scene.zones.keys()) {
    const spots = spotsIn(scene, zone).filter((spot) => spot[5]);
    const own = variablesOf(spots.map((spot) => spot[5]));
    for (const spot of spots) {
      const pick = rebased(spot[5] ?? {}, own, choice);
      spot[5] = finds(pick) && pick;
      if (!spot[5]) shut.add(spot[1]);
    }
    if (spots.every((spot) => spot[5])) continue;
    dotted.add(scene.zones[zone][0]);
    for (const [[x, y, width, height]] of spots.filter((spot) => spot[5]))
      scene.marks.push(["opens", [x + width - Math.min(7, width / 2 + 2), y + Math.min(2, height / 2 - 2), 4, 4], ""]);
  }
  if (dotted.size) scene.hint += ` Of the ${[...dotted].join(" and the ")}, this file opens only those with a dot.`;
  return shut;
}

/** @param {SavedScene} scene @param {SavedWish} choice @param {Finder} finds */
function offerControls(scene, choice, finds) {
  scene.controls = scene.controls.flatMap(([kind, label, value, most, patch, options]) => {
    if (kind === "button") return finds(patch) ? [[kind, label, value, most, patch, options]] : [];
    if (kind === "menu") {
      const held = options.filter(([, each], n) => n === value || finds(each));
      return held.length > 1 ? [[kind, label, held.indexOf(options[value]), most, patch, held]] : [];
    }
    const own = rebased(patch, [Object(patch.at).indexOf?.("$")], choice);
    const found = options.map(([text]) => finds(JSON.parse(JSON.stringify(own).replace('"$"', text))));
    // A run that left the selection at some frames, and came back at others, would flicker.
    const exact = options.filter((_, n) => found[n]?.isExact);
    const held = kind === "player" && exact.length > 1 ? exact : options.filter((_, n) => found[n]);
    return held.some(([text]) => Number(text) !== value) ? [[kind, label, value, most, own, held]] : [];
  });
}

/** @param {HTMLElement} root @param {SavedArchive} archive */
export async function showSaved(root, archive) {
  /** @type {SavedPicture} */
  let shown;
  let shut = new Set();

  /** @param {SavedWish} wanted @param {SavedWish} patch */
  async function turn(wanted, patch) {
    const from = shown;
    // Quick clicks come as one patch. If no picture honours them all, the nearest is still better than none.
    const found =
      find(archive, from?.held, wanted, patch) ?? find(archive, null, wanted, { view: wanted.view }) ?? from;
    const [choice, sidebar] = [settled(found), archive.sidebars[sidebarOf(archive, found.choice)]];
    const parts = [found.held[2], ...sidebar.panes].map((number) => unpacked(archive.packed[number]));
    const [[scene, marker], script, nest, ir] = await Promise.all(parts);

    /** @type {Finder} */
    const finds = (next) => find(archive, found.held, patched(choice, next), next);
    if (marker) mark(scene, marker, choice);
    shut = offerSpots(scene, choice, finds);
    offerControls(scene, choice, finds);
    for (const row of [...script, ...nest]) row[5] = row[5] && finds(row[5]) && row[5];
    const panes = { script, nest, ir: (choice.shows_ir ?? sidebar.showsIr) ? ir : [] };
    shown = found;
    show({ choice, verdict: sidebar.verdict, scene, panes });
    tell(found.isExact && found !== from ? "" : NEAREST);
  }

  const { show, tell } = explorer(root, { looks: archive.looks, showsVerdict: true, turn });
  root.onclick = ({ target }) => void (target instanceof SVGElement && shut.has(target.dataset.says) && tell(SHUT));
  await turn(patched({}, archive.opening), {});
}
