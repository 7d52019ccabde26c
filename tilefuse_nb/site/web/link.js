// A link's fragment, which browsers do not send to the host. docs/site.md gives the format.
// Links are pasted where they stay for years: a new format gets a new version, and every old one must still be read.

/** @typedef {{program: string, script: string, force: boolean, view: string}} Work */

const VERSION = 1;
const MOST_BYTES = 2 ** 20; // of the JSON, so that a short link cannot unpack to gigabytes
const TOO_LONG = `A link holds at most ${MOST_BYTES.toLocaleString("en")} bytes of text.`;
const DAMAGED = "This link is damaged or cut short. Ask for it again, and copy all of it.";

/** @param {Work} work */
export async function fragmentOf(work) {
  const json = new Blob([JSON.stringify(work)]);
  if (json.size > MOST_BYTES) throw new Error(TOO_LONG);
  const packed = await new Response(json.stream().pipeThrough(new CompressionStream("deflate"))).arrayBuffer();
  const base64 = btoa(Array.from(new Uint8Array(packed), (byte) => String.fromCharCode(byte)).join(""));
  return `#v${VERSION}=${base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

/** What follows the data is dropped, as a sentence's full stop may be. @param {string} fragment @returns {Promise<Work>} */
export async function workIn(fragment) {
  const [, version, data] = fragment.match(/^#v(\d+)(?:=|%3D)([\w-]*)/i) ?? [];
  if (Number(version) > VERSION) throw new Error("This link is from a newer playground. Open it there.");
  let size = 0;
  const counted = new TransformStream({
    transform: (chunk, out) => ((size += chunk.length) > MOST_BYTES ? out.error() : out.enqueue(chunk)),
  });
  try {
    const packed = Uint8Array.from(atob(data.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
    const json = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate")).pipeThrough(counted);
    const { program, script, force, view } = await new Response(json).json();
    if (typeof program !== "string" || typeof script !== "string") throw new TypeError();
    return { program, script, force: force === true, view: String(view) };
  } catch {
    throw new Error(size > MOST_BYTES ? TOO_LONG : DAMAGED);
  }
}
