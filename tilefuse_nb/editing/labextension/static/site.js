// What only a site from `tilefuse site` needs: a first page, the way to the playground, and a Stop that stops.

/** JupyterLite's own only drops the cells that wait. tab/signals.js explains the other half. @param {any} connection */
function stopRunningCells(connection) {
  /** @type {Map<string, string>} the blob that each session's running cell watches */
  const blobs = new Map();
  new BroadcastChannel("tilefuse-stop").onmessage = ({ data }) => blobs.set(data.session, data.url);
  const interrupt = connection.interrupt;
  connection.interrupt = function () {
    URL.revokeObjectURL(blobs.get(this.clientId) ?? "");
    return interrupt.call(this);
  };
}

/** @param {(name: string) => Promise<any>} load gives one of the page's own modules */
export default async function site(load) {
  const [{ PageConfig }, { KernelConnection }, { Widget }] = await Promise.all(
    ["@jupyterlab/coreutils", "@jupyterlab/services", "@lumino/widgets"].map(load),
  );
  return {
    id: "tilefuse-nb:site",
    description: "On a static site, opens the course, links to the playground and stops a running cell.",
    autoStart: PageConfig.getOption("tilefuseSite") === "true",
    /** @param {any} app */
    activate(app) {
      stopRunningCells(KernelConnection.prototype);

      const href = `${PageConfig.getBaseUrl()}playground/`;
      const node = Object.assign(document.createElement("a"), { href, target: "_blank", textContent: "Playground" });
      node.style.cssText = "margin: auto 12px auto auto; color: var(--jp-content-link-color)";
      app.shell.add(Object.assign(new Widget({ node }), { id: "tf-playground" }), "top", { rank: 1000 });

      const namesAFile = new URLSearchParams(location.search).has("path");
      void app.restored.then(() => {
        const isEmpty = ![...app.shell.widgets("main")].some((widget) => widget.context);
        if (isEmpty && !namesAFile) return app.commands.execute("docmanager:open", { path: "README.md" });
      });
    },
  };
}
