// Python, off the page's thread. playground.py answers each request, in the order that they come.

const PACKAGES = ["cloudpickle", "lark", "numpy", "platformdirs", "pygments", "tilefuse-nb", "tqdm"];

/** @param {string} url */
async function start(url) {
  const pyodide = await (await import(url)).loadPyodide({ packages: PACKAGES, env: { TQDM_DISABLE: "1" } });
  return pyodide.pyimport("tilefuse_nb.site.playground").Playground();
}

/** @type {Promise<{answer(request: string): string | {toJs(): Uint8Array, destroy(): void}}> | undefined} */
let playground;

onmessage = async ({ data: { pyodide, request }, ports: [port] }) => {
  try {
    const answer = (await (playground ??= start(pyodide))).answer(JSON.stringify(request));
    if (typeof answer === "string") return port.postMessage(JSON.parse(answer));
    port.postMessage({ file: answer.toJs() });
    answer.destroy();
  } catch (error) {
    port.postMessage({ error: `error: Python could not run here. Run tries again.\n${error}`, is_lost: true });
  }
};
