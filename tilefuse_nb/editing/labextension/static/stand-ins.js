// Shows the picture that was saved beside a widget, for as long as the widget cannot be shown.
//
// JupyterLab picks an output's widget over its PNG before it knows whether a kernel has that widget, and prints an
// error if none does. nbconvert falls back on the output's next best form, and so does this.

const WIDGET = "application/vnd.jupyter.widget-view+json";
const GONE = "This is a saved picture, and its kernel is gone. Run the cell again to explore it.";
// Notebooks of version 0.1 hold each finished progress bar as a widget, beside its first moment in words.
const FINISHED_BAR = /^(checking:)? +0%\|.*(points|trial)\/s\]$/;

/** @param {any} registry @param {any} model an output */
function standIn(registry, model) {
  const element = document.createElement("div");
  element.className = "tf-stand-in";
  const forms = Object.fromEntries(Object.entries(model.data).filter(([type]) => type !== WIDGET));
  const type = registry.preferredMimeType(forms, model.trusted ? "any" : "ensure");
  if (!type || FINISHED_BAR.test(forms["text/plain"])) return element;
  const renderer = registry.createRenderer(type);
  renderer.renderModel(model);
  element.append(renderer.node);
  return element;
}

/** For any still beside a widget: in an untrusted notebook, such as handed-in work, JupyterLab picks it with no stand-in.
 *  @param {any} renderer */
function withAlert(renderer) {
  const render = renderer.renderModel.bind(renderer);
  renderer.renderModel = (/** @type {any} */ model) => {
    const alert = Object.assign(document.createElement("div"), { role: "alert", textContent: GONE });
    alert.style.cssText = "position: sticky; top: 0; left: 0; padding: 3px 8px; border-left: 4px solid #e69f00";
    alert.style.background = "var(--jp-layout-color2)";
    renderer.node.onclick = () => {
      if (!(WIDGET in model.data)) return;
      renderer.node.prepend(alert);
      alert.scrollIntoView({ block: "nearest" });
    };
    return render(model);
  };
  return renderer;
}

/** The renderer must stay the one that ipywidgets made, which finds its own by their class.
 *  @param {any} registry @param {any} renderer */
function withStandIn(registry, renderer) {
  const render = renderer.renderModel.bind(renderer);
  /** @type {HTMLElement | undefined} */
  let element;
  // Until it has a widget, the renderer holds only words: that it is loading, or that it failed.
  const fill = () => element && !renderer.node.childElementCount && renderer.node.replaceChildren(element);
  new MutationObserver(fill).observe(renderer.node, { childList: true });
  renderer.renderModel = (/** @type {any} */ model) => {
    element = standIn(registry, model);
    fill();
    return render(model);
  };
  return renderer;
}

/** @param {(name: string) => Promise<any>} load gives one of the page's own modules */
export default async function standIns(load) {
  const { prototype } = (await load("@jupyterlab/rendermime")).RenderMimeRegistry;
  return {
    id: "tilefuse-nb:stand-ins",
    description: "Shows a widget's saved picture when no kernel has the widget.",
    autoStart: true,
    activate() {
      // Each notebook has a registry of its own, in which ipywidgets replaces any factory for this type.
      const create = prototype.createRenderer;
      prototype.createRenderer = function (/** @type {string} */ type) {
        const renderer = create.call(this, type);
        if (type === "image/png" || type === "image/svg+xml") return withAlert(renderer);
        return type === WIDGET ? withStandIn(this, renderer) : renderer;
      };
    },
  };
}
