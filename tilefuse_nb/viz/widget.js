// Paints a scene as SVG. scene.py defines the types and their meaning.
// Names come from the user's IR, so they only ever become text nodes and attribute values.

/** @typedef {number[]} Rect */
/** @typedef {number[][]} Bounds */
/** @typedef {{text: string, x: number, y: number, anchor: string, style: string}} Text */
/** @typedef {{iterations: number[], owner: string, label: string, colour: string, kind: string, rect: Rect,
 *             box: Bounds, slices: Bounds[]}} Tile */
/** @typedef {{variable: number, name: string, trips: number}} Slider */
/** @typedef {{title: string, caption: string, frame: Rect, tiles: Tile[], selected: number,
 *             first_variable: number, sliders: Slider[]}} Level */
/** @typedef {{name: string, role: string, frame: Rect, shape: number[], strides: number[],
 *             rows: number | null, columns: number | null}} Operand */
/** @typedef {{ops: {number: number, label: string}[], op: number, title: string, notes: string[],
 *             sizes: Record<string, number>, selection: number[], axes: string[], levels: Level[],
 *             operands: Operand[], texts: Text[], width: number, height: number}} Scene */
/** @typedef {{op?: number, selection?: number[], sizes?: Record<string, number>}} Choice */
/** @typedef {{get(name: "scene"): Scene & {asked: number}, send(choice: Choice & {asked: number}): void,
 *             on(event: string, then: () => void): void, off(event: string, then: () => void): void}} Model */
/** @typedef {Record<string, string | number>} Attributes */

const SMALLEST_MARK = 4;
/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {(Node | string)[]} children */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} attributes
 *  @param {(Node | string)[]} children */
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

/** @template {keyof SVGElementTagNameMap} T @param {T} tag @param {Attributes} attributes
 *  @param {(Node | string)[]} children */
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Rect} rect @param {Attributes} attributes */
const box = ([x, y, width, height], attributes) => svg("rect", { x, y, width, height, ...attributes });

/** @param {Rect} rect */
const centre = ([x, y, width, height]) => [x + width / 2, y + height / 2];

/** @param {Text} text */
function label({ text, x, y, anchor, style }) {
  const transform = `translate(${x} ${y})` + (style.startsWith("upright") ? " rotate(-90)" : "");
  return svg("text", { transform, "text-anchor": anchor, class: `tf-${style.split(" ").pop()}` }, text);
}

/** @param {Operand} operand @param {Bounds} bounds @returns {Rect} */
function sliceRect(operand, bounds) {
  /** @param {number | null} axis @param {number} start @param {number} length */
  const along = (axis, start, length) => {
    if (axis === null) return [start, length];
    const scale = length / Math.max(operand.shape[axis], 1);
    const [low, high] = bounds[axis].map((bound) => Math.min(Math.max(bound * scale, 0), length));
    const size = Math.max(high - low, SMALLEST_MARK);
    return [start + Math.min(low, length - size), size];
  };
  const [x, width] = along(operand.columns, operand.frame[0], operand.frame[2]);
  const [y, height] = along(operand.rows, operand.frame[1], operand.frame[3]);
  return [x, y, width, height];
}

/** @param {Operand} operand @param {Bounds} bounds */
function sliceText({ strides }, bounds) {
  const parts = bounds.map((ends, axis) => ends.join(":") + (strides[axis] === 1 ? "" : `:${strides[axis]}`));
  return `[${parts.join(", ")}]`;
}

/** The slices of the last tile of `path`, over those of the tiles around it.
 *  @param {Operand} operand @param {number} number @param {Tile[]} path */
function litSlices(operand, number, path) {
  const tile = path[path.length - 1];
  if (tile.kind === "empty") return [];
  const [x, y, , height] = operand.frame;
  const rects = path.map(({ slices, colour }, depth) =>
    box(sliceRect(operand, slices[number]), { fill: colour, class: path[depth] === tile ? "tf-lit" : "tf-around" }),
  );
  const text = sliceText(operand, tile.slices[number]);
  return [...rects, label({ text, x, y: y + height + 15, anchor: "start", style: "slice" })];
}

/** @param {Scene} scene @param {Tile[]} path */
function readout(scene, path) {
  const tile = path[path.length - 1];
  const ranges = tile.box.map((ends, axis) => `${scene.axes[axis]} ${ends.join(":")}`).join(", ");
  const work = tile.kind === "empty" ? "has nothing to do" : `computes ${ranges || "one element"}`;
  return [html("b", {}, path.map((outer) => outer.owner).join(" / ")), ` ${work}`];
}

/** The nearest tile in a direction, or the same one at the edge.
 *  @param {Tile[]} tiles @param {number} from @param {number[]} direction */
function neighbour(tiles, from, [right, down]) {
  const [x, y] = centre(tiles[from].rect);
  let [best, nearest] = [from, Infinity];
  tiles.forEach((tile, number) => {
    const [dx, dy] = [centre(tile.rect)[0] - x, centre(tile.rect)[1] - y];
    const ahead = dx * right + dy * down;
    const distance = ahead + 1000 * Math.abs(dx * down + dy * right);
    if (ahead > 0.01 && distance < nearest) [best, nearest] = [number, distance];
  });
  return best;
}

/** @param {Level} level @param {string} hatch
 *  @param {(tile: number) => void} point @param {(tile: number) => void} pick */
function levelPanel(level, hatch, point, pick) {
  const group = svg(
    "g",
    {
      class: "tf-level",
      tabindex: 0,
      role: "application",
      "aria-label": `${level.title}, ${level.caption}. Arrow keys move between tiles.`,
      "data-focus": `level ${level.first_variable}`,
    },
    box(level.frame, { class: "tf-frame" }),
  );
  level.tiles.forEach((tile, number) => {
    const rect = box(tile.rect, { class: `tf-tile tf-${tile.kind}`, fill: tile.colour, "data-owner": tile.owner });
    rect.addEventListener("pointerenter", () => point(number));
    rect.addEventListener("click", () => pick(number));
    group.append(rect);
    if (tile.kind === "short") group.append(box(tile.rect, { class: "tf-hatch", fill: `url(#${hatch})` }));
  });
  for (const tile of level.tiles) {
    const [x, y] = centre(tile.rect);
    const style = tile.kind === "empty" ? "tick" : "label";
    if (tile.label) group.append(label({ text: tile.label, x, y: y + 3.5, anchor: "middle", style }));
  }
  group.addEventListener("keydown", (event) => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    event.stopPropagation();
    pick(neighbour(level.tiles, level.selected, ARROWS[event.key]));
  });
  return group;
}

/** @param {Scene} scene @param {HTMLElement} status @param {(choice: Choice) => void} choose */
function picture(scene, status, choose) {
  const hatch = `tf-hatch-${Math.random().toString(36).slice(2)}`;
  const lights = svg("g", { class: "tf-lights" });

  /** @param {number} depth @param {number} number */
  function point(depth, number) {
    const selected = scene.levels.map((level) => level.tiles[level.selected]);
    const path = [...selected.slice(0, depth), scene.levels[depth].tiles[number]];
    lights.replaceChildren(
      box(path[depth].rect, { class: "tf-pointed" }),
      ...selected.map((tile) => box(tile.rect, { class: "tf-selected" })),
      ...scene.operands.flatMap((operand, place) => litSlices(operand, place, path)),
    );
    status.replaceChildren(...readout(scene, path));
  }
  const rest = () => point(scene.levels.length - 1, scene.levels[scene.levels.length - 1].selected);

  const panels = scene.levels.map((level, depth) => {
    /** @param {number} number */
    const pick = (number) => {
      const { iterations } = level.tiles[number];
      level.selected = number;
      scene.selection.splice(level.first_variable, iterations.length, ...iterations);
      point(depth, number);
      choose({});
    };
    const panel = levelPanel(level, hatch, (number) => point(depth, number), pick);
    panel.addEventListener("pointerleave", rest);
    return panel;
  });
  rest();
  const stripes = { id: hatch, width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg(
    "svg",
    { viewBox: `0 0 ${scene.width} ${scene.height}`, width: scene.width, role: "group", "aria-label": scene.title },
    svg("pattern", stripes, box([0, 0, 1.5, 6], { fill: "#0005" })),
    ...scene.texts.map(label),
    ...scene.operands.map((operand) => box(operand.frame, { class: "tf-frame" })),
    ...panels,
    lights,
  );
}

/** @param {Scene} scene @param {(choice: Choice) => void} choose */
function controls(scene, choose) {
  const ops = html("select", { "aria-label": "Op to draw", "data-focus": "op" });
  ops.append(...scene.ops.map(({ number, label }) => new Option(label, String(number), false, number === scene.op)));
  ops.addEventListener("change", () => choose({ op: Number(ops.value), selection: [] }));

  const sizes = Object.entries(scene.sizes).map(([name, value]) => {
    const input = html("input", { type: "number", min: 0, max: 2 ** 31, required: "", value, "data-focus": name });
    const apply = () => input.reportValidity() && choose({ sizes: { [name]: input.valueAsNumber } });
    input.addEventListener("change", apply);
    input.addEventListener("keyup", (event) => event.key === "Enter" && apply()); // JupyterLab takes the keydown
    return html("label", {}, name, input);
  });
  const sliders = scene.levels.flatMap((level) => level.sliders).map(({ variable, name, trips }) => {
    const value = scene.selection[variable];
    const input = html("input", { type: "range", min: 0, max: trips - 1, value, "data-focus": `slider ${variable}` });
    const shown = html("output", {}, `${value} of 0…${trips - 1}`);
    input.addEventListener("input", () => shown.replaceChildren(`${input.value} of 0…${trips - 1}`));
    input.addEventListener("change", () => {
      scene.selection[variable] = input.valueAsNumber;
      choose({});
    });
    return html("label", {}, name, input, shown);
  });
  return html("div", { class: "tf-controls" }, scene.ops.length > 1 ? ops : scene.title, ...sizes, ...sliders);
}

/** @param {Scene} scene */
function hint({ levels }) {
  if (!levels.some((level) => level.tiles.length > 1)) return "";
  return "Point at a tile to see its slices." + (levels.length > 1 ? " Click it to look inside." : "");
}

/** @param {{model: Model, el: HTMLElement}} widget */
function render({ model, el }) {
  const status = html("div", { class: "tf-readout", role: "status" });
  /** @type {Record<string, number>} The user's sizes, which outlast a change of op. */
  const sizes = {};
  let asked = 0;

  function paint() {
    // The answer to an earlier key press would undo the later ones.
    if (model.get("scene").asked < asked) return;
    const scene = structuredClone(model.get("scene"));
    /** @param {Choice} choice */
    const choose = (choice) => {
      asked = Math.max(asked + 1, Date.now());
      Object.assign(sizes, choice.sizes);
      model.send({ op: scene.op, selection: scene.selection, ...choice, sizes, asked });
    };
    const focused = el.querySelector(":focus")?.getAttribute("data-focus");
    status.replaceChildren();
    el.replaceChildren(
      controls(scene, choose),
      scene.levels.length ? picture(scene, status, choose) : "",
      status,
      html("div", { class: "tf-notes" }, [...scene.notes, hint(scene)].join(" ")),
    );
    const again = focused && el.querySelector(`[data-focus="${CSS.escape(focused)}"]`);
    if (again instanceof HTMLElement || again instanceof SVGElement) again.focus({ preventScroll: true });
  }

  el.classList.add("tf-tiles");
  el.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the arrow keys to move between cells
  paint();
  model.on("change:scene", paint);
  return () => model.off("change:scene", paint);
}

export default { render };
