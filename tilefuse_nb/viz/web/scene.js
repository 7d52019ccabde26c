// Paints a scene as SVG, and answers the pointer. scene.py defines the types and their meaning.
import { onKeys, svg } from "./dom.js";
import { around } from "./flow.js";

/** @import {Host, Looks, Patch} from "./dom.js" */
/** @typedef {number[]} Rect */
/** @typedef {[style: string, place: number[] | number[][], fillOrText?: string, anchor?: string]} Mark */
/** @typedef {[rect: Rect, says: string, marks: Mark[], lit: number[], links: string[], pick: Patch | null]} Spot */
/** @typedef {[label: string, first: number, stop: number, start: number]} Zone */
/** @typedef {{title: string, marks: Mark[], spots: Spot[], zones: Zone[], rest: Spot, notes: string[], hint: string,
 *   controls: import("./controls.js").Control[], groups: import("./flow.js").Group[], width: number,
 *   height: number}} Scene */
/** @typedef {ReturnType<typeof import("./flow.js").flow>} Flow */

/** @param {Rect} rect */
const placed = ([x, y, width, height]) => ({ x, y, width, height });

/** @param {Rect} rect */
const centre = ([x, y, width, height]) => [x + width / 2, y + height / 2];

/** @param {Mark} mark @param {Looks} looks @param {string} hatch @returns {SVGElement[]} */
function paintMark([name, place, extra, anchor], looks, hatch) {
  const style = looks.styles[name];
  /** @param {string | undefined} colour */
  const paint = (colour) => (colour && looks.colours.includes(colour) ? `var(--tf-${colour})` : colour || "none");
  if (anchor) {
    const fonts = ["bold", "italic", "mono"].filter((font) => font in style).map((font) => `tf-${font}`);
    const transform = `translate(${place.join(" ")})${style.upright ? " rotate(-90)" : ""}`;
    const type = { "text-anchor": anchor, "font-size": style.size ?? 11, fill: paint(style.fill) };
    return [svg("text", { transform, class: [`tf-${name}`, ...fonts].join(" "), ...type }, extra ?? "")];
  }
  const looksLike = {
    class: `tf-${name}`,
    fill: style.hatch ? `url(#${hatch})` : paint(extra || style.fill),
    "fill-opacity": style.opacity ?? 1,
    stroke: paint(style.stroke),
    "stroke-width": style.width ?? 0,
    "stroke-dasharray": style.dashed ? "3 2" : "none",
  };
  if (extra === undefined) return [svg("polyline", { points: place.join(" "), ...looksLike })];
  const shape = { ...placed(place.flat()), rx: style.round ?? 0 };
  const halo = { ...shape, fill: "none", stroke: paint("page"), "stroke-width": (style.width ?? 0) + 2.4 };
  return [...(style.halo ? [svg("rect", halo)] : []), svg("rect", { ...shape, ...looksLike })];
}

/** The nearest spot in a direction, or the same one at the edge.
 *  @param {Spot[]} spots @param {number} from @param {number} right @param {number} down */
function neighbour(spots, from, right, down) {
  const [x, y] = centre(spots[from][0]);
  let [best, nearest] = [from, Infinity];
  spots.forEach(([rect], number) => {
    const [dx, dy] = [centre(rect)[0] - x, centre(rect)[1] - y];
    const ahead = dx * right + dy * down;
    const distance = ahead + 1000 * Math.abs(dx * down + dy * right);
    if (ahead > 0.2 && distance < nearest) [best, nearest] = [number, distance];
  });
  // Spots that lie on top of each other are reached in their order.
  const next = from + right + down;
  return spots[next] && String(spots[next][0]) === String(spots[from][0]) ? next : best;
}

/** @param {Mark} mark @param {Flow["moved"]} moved @returns {Mark} */
function movedMark([style, place, ...rest], moved) {
  const isLine = rest[0] === undefined;
  return [style, isLine ? place.map((point) => moved([point].flat())) : moved(place.flat()), ...rest];
}

/** @param {Scene} scene @param {Flow} flow @param {Host} host */
export function picture(scene, { width, height, moved }, host) {
  let isShown = true; // taking a picture off the page sends it a last blur, which must not speak for the next
  const hatch = `tf-hatch-${Math.random().toString(36).slice(2)}`;
  const [lights, linked] = [svg("g", { class: "tf-lights" }), svg("g", { class: "tf-links" })];
  /** @param {Mark[]} marks */
  const painted = (marks) => marks.flatMap((mark) => paintMark(movedMark(mark, moved), host.looks, hatch));

  /** @param {Spot} spot */
  function point(spot) {
    if (!isShown) return;
    const [rect, says, marks, lit, links] = spot;
    const outlines = lit.map((number) => /** @type {Mark} */ (["lit", scene.spots[number][0], ""]));
    lights.replaceChildren(...painted([...marks, ...outlines]));
    if (spot !== scene.rest) lights.append(svg("rect", { ...placed(moved(rect)), class: "tf-pointed" }));
    host.say(says);
    host.link(element, links);
  }

  /** @param {Zone} zone */
  function zoneOf([label, first, stop, start]) {
    const spots = scene.spots.slice(first, stop);
    const name = `${label}. Arrow keys move, and Enter picks.`;
    const group = svg("g", {
      class: "tf-zone",
      tabindex: 0,
      role: "application",
      "aria-label": name,
      "data-focus": label,
    });
    let at = start - first;
    /** @param {Spot} spot */
    const pick = ([, , , , , patch]) => patch && host.choose(patch);
    for (const spot of spots) {
      const kind = spot[5] ? "tf-pickable" : "";
      const target = svg("rect", { ...placed(moved(spot[0])), class: kind, "data-says": spot[1] });
      target.onpointerenter = () => point(spot);
      target.onclick = () => pick(spot);
      group.append(target);
    }
    /** @param {number} right @param {number} down */
    const move = (right, down) => () => point(spots[(at = neighbour(spots, at, right, down))]);
    const arrows = { ArrowLeft: move(-1, 0), ArrowRight: move(1, 0), ArrowUp: move(0, -1), ArrowDown: move(0, 1) };
    onKeys(group, { ...arrows, Enter: () => pick(spots[at]), " ": () => pick(spots[at]) });
    group.onpointerleave = group.onblur = () => point(scene.rest);
    group.onfocus = () => group.matches(":focus-visible") && point(spots[at]);
    return group;
  }

  /** Outlines the spots that share a link with something elsewhere, or their whole zone if all do.
   *  @param {Set<string>} links */
  function light(links) {
    const rects = scene.zones.flatMap(([, first, stop]) => {
      const spots = scene.spots.slice(first, stop).filter((spot) => spot[4].some((link) => links.has(link)));
      return spots.length === stop - first ? [around(spots.map(([rect]) => rect))] : spots.map(([rect]) => rect);
    });
    linked.replaceChildren(...rects.map((rect) => svg("rect", { ...placed(moved(rect)), class: "tf-linked" })));
  }

  const stripes = { id: hatch, width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  const element = svg(
    "svg",
    {
      width,
      height,
      role: "group",
      "aria-label": scene.title,
    },
    svg("pattern", stripes, svg("rect", { width: 1.2, height: 5, fill: "#0005" })),
    svg("g", { class: "tf-marks", "aria-hidden": "true" }, ...painted(scene.marks)),
    lights,
    linked,
    ...scene.zones.map(zoneOf),
  );
  point(scene.rest);
  return { element, light, retire: () => void (isShown = false) };
}
