// Wraps a scene's panels to the width of the page, so that no text has to shrink. scene.py defines a group.

/** @typedef {number[]} Box x, y, width, height */
/** @typedef {[parts: Box[], isRow: boolean]} Group */

/** @param {Box[]} boxes */
export function around(boxes) {
  const [x, y] = [0, 1].map((side) => Math.min(...boxes.map((box) => box[side])));
  const [right, bottom] = [0, 1].map((side) => Math.max(...boxes.map((box) => box[side] + box[side + 2])));
  return [x, y, right - x, bottom - y];
}

/** How far each part moves. @param {Group[]} groups @param {number} available */
function shifts(groups, available) {
  /** @type {Map<Box, number[]>} */
  const moves = new Map();
  let [x, y, width, height] = [0, 0, 0, 0];
  for (const [parts, isRow] of groups) {
    if (isRow) x = Infinity;
    for (const unit of around(parts)[2] <= available ? [parts] : parts.map((part) => [part])) {
      const [left, top, wide, tall] = around(unit);
      if (x + wide > available) [x, y] = [isRow ? 4 : 0, height];
      for (const part of unit) moves.set(part, [x - left, y - top]);
      x += wide;
      [width, height] = [Math.max(width, x), Math.max(height, y + tall)];
    }
    if (isRow) x = Infinity;
  }
  return { moves, width, height };
}

/** A scene's size at this width, and a function that takes a point or a box to its place there.
 *  @param {{groups: Group[], width: number, height: number}} scene @param {number} available */
export function flow({ groups, ...size }, available) {
  if (size.width <= available || !groups.length)
    return { width: size.width, height: size.height, moved: (/** @type {number[]} */ place) => place };
  const { moves, width, height } = shifts(groups, available);
  const parts = [...moves.keys()];

  /** @param {number[]} place */
  function moved(place) {
    const centre = [0, 1].map((side) => place[side] + (place[side + 2] ?? 0) / 2);
    /** @param {Box} part */
    const distance = (part) =>
      Math.hypot(...centre.map((at, side) => Math.max(part[side] - at, at - part[side] - part[side + 2], 0)));
    const shift = moves.get(parts.reduce((best, part) => (distance(part) <= distance(best) ? part : best))) ?? [];
    return place.map((value, side) => value + (shift[side] ?? 0));
  }
  return { width, height, moved };
}
