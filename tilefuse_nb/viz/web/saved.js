// The explorer of an HTML file.
import { explorer } from "./explorer.js";

/** The explorer of an HTML file, which holds some pages ready made.
 *  @param {HTMLElement} root
 *  @param {{looks: import("./dom.js").Looks, pages: {choice: import("./dom.js").Patch, packed: string}[]}} saved */
export async function showSaved(root, { looks, pages }) {
  /** @param {import("./dom.js").Patch} choice @param {string[]} without */
  const key = (choice, without) =>
    JSON.stringify(
      Object.entries(choice)
        .filter(([name]) => !without.includes(name))
        .sort(),
    );
  /** @param {{packed: string}} page */
  async function open({ packed }) {
    const bytes = new Blob([Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0))]);
    show(await new Response(bytes.stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }

  /** The very page, or else one that forgets earlier choices and honours the new one.
   *  @param {import("./dom.js").Patch} choice @param {import("./dom.js").Patch} patch */
  async function turn(choice, patch) {
    const small = ["at", "time", "zoom", "axes", "tensor", "warp", "beside", "shows_ir"];
    for (const forgotten of [[], small, [...small, "op", "rewrite"]]) {
      const wanted = key(
        choice,
        forgotten.filter((name) => (patch[name] ?? null) === null),
      );
      const page = pages.find((page) => key(page.choice, []) === wanted);
      if (page) return open(page);
    }
    // A long run is saved at intervals.
    const frames = pages.filter(
      (page) => "time" in page.choice && key(page.choice, ["time"]) === key(choice, ["time"]),
    );
    const earlier = frames.filter((page) => Number(page.choice.time) <= Number(choice.time));
    const frame = earlier.sort((one, other) => Number(one.choice.time) - Number(other.choice.time)).pop();
    if (frame) return open(frame);
    throw new Error("This file does not hold that picture. In a notebook, the explorer draws any of them.");
  }

  const { show } = explorer(root, { looks, showsVerdict: true, turn });
  await open(pages[0]);
}
