// Where a daemon is and its token, from the files that clauded and claudectl keep.

import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";

export const LOCAL = "local";

export interface Target {
  home: string;
  host: string;
}

export interface Route {
  /** `HOST:PORT`. */
  address: string;
  token: string;
  /** The SHA-256 of the certificate, in hex. Absent on loopback, which has no TLS. */
  fingerprint?: string;
}

interface Host extends Partial<Route> {
  name: string;
  kind: string;
}

/** No retry mends it. */
export class Refusal extends Error {}

export function homeFrom(setting: string): string {
  const named = setting.replace(/^~(?=\/|$)/, homedir());
  return named || process.env.CLAUDED_HOME || join(homedir(), ".clauded");
}

export async function pairedHosts(home: string): Promise<Host[]> {
  const hosts = (await readJson<Host[]>(join(home, "hosts.json"))) ?? [];
  return hosts.filter(({ kind }) => kind === "tls");
}

/** It is read for each attempt, since a daemon may come back on another port. */
export async function routeTo({ home, host }: Target): Promise<Route> {
  if (host !== LOCAL) {
    const { address, token, fingerprint } =
      (await pairedHosts(home)).find(({ name }) => name === host) ?? {};
    if (address && token && fingerprint) return { address, token, fingerprint };
    throw new Refusal(`there is no paired host "${host}"; \`claudectl host add\` pairs one`);
  }
  const endpoint = await readJson<{ url: string; token: string; pid: number }>(
    join(home, "endpoint.json"),
  );
  // After a crash the port may be someone else's, who must not get the token.
  if (!endpoint || !isOwnProcess(endpoint.pid)) {
    throw new Error("it does not run; `claudectl daemon start` starts it");
  }
  return { address: new URL(endpoint.url).host, token: endpoint.token };
}

async function readJson<T>(path: string): Promise<T | undefined> {
  try {
    return JSON.parse((await readFile(path, "utf8")).replace(/^\ufeff/, ""));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ENOENT") return undefined;
    // A parser's message would quote the file, and with it a token.
    throw new Error(`can't use ${path}: ${code ?? "it is not JSON"}`);
  }
}

function isOwnProcess(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
