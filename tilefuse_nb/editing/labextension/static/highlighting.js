// Highlights MLIR in %%tileir and %%transform cells.

const MAGIC = /^\s*%%(tileir|transform)(\s|$)/;
const LOOK = 200; // characters of a cell, to find its magic in

/** @typedef {{pattern: string, codemirror: string}} Rule */

/** A CodeMirror stream parser that takes the first rule that matches. @param {Rule[]} rules */
function parser(rules) {
  const compiled = rules.map((rule) => ({ regex: new RegExp(rule.pattern, "y"), style: rule.codemirror }));
  return {
    name: "mlir",
    languageData: { commentTokens: { line: "//" } },
    /** @param {{string: string, pos: number}} stream */
    token(stream) {
      for (const { regex, style } of compiled) {
        regex.lastIndex = stream.pos;
        if (regex.test(stream.string)) {
          stream.pos = regex.lastIndex;
          return style;
        }
      }
      stream.pos++;
      return null;
    },
  };
}

/** @param {(name: string) => Promise<any>} load gives one of the page's own modules */
export default async function highlighting(load) {
  const [lab, { LanguageSupport, StreamLanguage }, { Compartment, EditorState, Prec }, rules] = await Promise.all([
    load("@jupyterlab/codemirror"),
    load("@codemirror/language"),
    load("@codemirror/state"),
    fetch(new URL("tokens.json", import.meta.url)).then((response) => response.json()),
  ]);
  const mlir = StreamLanguage.define(parser(rules));
  const slot = new Compartment();
  // An editor uses the first language that it is given, so this one hides Python's while the magic is there.
  const [on, off] = [Prec.highest(mlir), []];
  const follow = EditorState.transactionExtender.of((/** @type {any} */ change) => {
    const wanted = MAGIC.test(change.newDoc.sliceString(0, LOOK)) ? on : off;
    return wanted === slot.get(change.startState) ? null : { effects: slot.reconfigure(wanted) };
  });
  return {
    id: "tilefuse-nb:highlighting",
    description: "Highlights MLIR in %%tileir and %%transform cells, and in .mlir files.",
    autoStart: true,
    requires: [lab.IEditorExtensionRegistry, lab.IEditorLanguageRegistry],
    /** @param {unknown} app @param {any} extensions @param {any} languages */
    activate(app, extensions, languages) {
      const factory = (/** @type {any} */ { model }) => {
        const first = slot.of(MAGIC.test(model.sharedModel.getSource()) ? on : off);
        return lab.EditorExtensionRegistry.createImmutableExtension([first, follow]);
      };
      extensions.addExtension({ name: "tilefuse-nb:mlir-cells", factory });
      const support = new LanguageSupport(mlir);
      languages.addLanguage({ name: "MLIR", mime: "text/x-mlir", extensions: ["mlir"], support });
    },
  };
}
