// Bundles the extension, and the web console's modules that its chat uses, into dist/.

import { copyFileSync } from "node:fs";
import { build } from "esbuild";

const shared = { bundle: true, outdir: "dist", logLevel: "warning" };
await build({
  ...shared,
  entryPoints: ["src/extension.ts"],
  platform: "node",
  target: "node20",
  external: ["vscode", "bufferutil", "utf-8-validate"],
});
await build({ ...shared, entryPoints: ["src/webview.ts", "src/webview.css"], target: "chrome122" });
for (const name of ["LICENSE-MIT", "LICENSE-APACHE"]) copyFileSync(`../../${name}`, `dist/${name}`);
copyFileSync("node_modules/ws/LICENSE", "dist/LICENSE-ws");
