// The choices of mode and model under the prompt box.

import { fill, h, options } from "../dom.js";

/** @import { ModelChoice, PermissionMode } from "#protocol" */

/** @type {Record<PermissionMode, string>} */
const MODES = {
  default: "Ask first",
  acceptEdits: "Accept edits",
  plan: "Plan",
  auto: "Auto",
  dontAsk: "Don't ask",
  bypassPermissions: "Bypass permissions",
};
/** One slip in a list must not switch the permissions off. */
const OFFERED = ["default", "acceptEdits", "plan", "auto"];

/** @param {(change: { permissionMode?: PermissionMode, model?: string }) => void} changed */
export function settingsPickers(changed) {
  const mode = h("select", { "aria-label": "Mode", hidden: true });
  const model = h("select", { "aria-label": "Model", hidden: true });
  mode.onchange = () => changed({ permissionMode: /** @type {PermissionMode} */ (mode.value) });
  model.onchange = () => changed({ model: model.value });
  let shown = "";
  return {
    elements: [mode, model],
    /**
     * @param {{ permissionMode: PermissionMode, model: string }} current
     * @param {ModelChoice[]} models
     */
    show(current, models, isForced = false) {
      const ids = [...new Set([...models.map(({ id }) => id), current.model])];
      const version = [current.permissionMode, current.model, ids].join();
      // Drawing it anew would close a list that is open.
      if (version === shown && !isForced) return;
      shown = version;
      const modes = Object.entries(MODES).filter(
        ([it]) => OFFERED.includes(it) || it === current.permissionMode,
      );
      fill(mode, options(modes, current.permissionMode));
      fill(
        model,
        options(
          ids.map((id) => [id, id.replace(/^claude-/, "")]),
          current.model,
        ),
      );
      mode.hidden = model.hidden = false;
    },
  };
}
