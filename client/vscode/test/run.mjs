// Compiles scenarios.ts and runs one of them. tests/e2e/vscode.rs starts this beside a real daemon.

import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { build, stop } from "esbuild";
import * as steps from "../../../tests/console/steps.mjs";

const outfile = `${process.env.TMPDIR}/scenarios.cjs`;
const entryPoints = [fileURLToPath(new URL("scenarios.ts", import.meta.url))];
await build({ entryPoints, outfile, bundle: true, platform: "node", logLevel: "error" });
await stop();
await createRequire(import.meta.url)(outfile)[process.argv[2]](steps);
steps.finish();
