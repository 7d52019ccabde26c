// The extension's entry, for JupyterLab 4 and Notebook 7.
//
// A bundler would make this file. It is written out so that the package builds without Node: all that the page asks of
// it is a container with `init`, which gets the page's own modules, and `get`, which returns the plugins.
(() => {
  const PLUGINS = ["highlighting.js", "stand-ins.js", "site.js"];
  const here = /** @type {HTMLScriptElement} */ (document.currentScript).src;

  /** @type {Record<string, Record<string, {get(): Promise<() => any>}>>} modules by name and version */
  let shared = {};

  /** @param {string} name */
  async function load(name) {
    const [only] = Object.values(shared[name]);
    return (await only.get())();
  }

  /** @param {string} file */
  const plugin = async (file) => (await import(new URL(file, here).href)).default(load);

  const page = /** @type {any} */ (window);
  (page._JUPYTERLAB ??= {})["tilefuse-nb"] = {
    /** @param {typeof shared} scope */
    init(scope) {
      shared = scope;
    },
    async get() {
      const plugins = await Promise.all(PLUGINS.map(plugin));
      return () => ({ __esModule: true, default: plugins });
    },
  };
})();
