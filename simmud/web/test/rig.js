// Starts `simmud` and a browser for a test, and stops them after it.

/** @import { TestContext } from "node:test" */
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { on } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

/** Only a failing test waits this long. */
const PATIENCE_MS = 60_000;

const SIMMUD =
  process.env.SIMMUD ?? fileURLToPath(new URL("../../../target/debug/simmud", import.meta.url));

export function launch() {
  const candidates = (process.env.PATH ?? "").split(delimiter).map((it) => join(it, "chromium"));
  const executablePath = process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
  assert(executablePath, "put chromium on the PATH, or its path in CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * @param {import("node:stream").Readable} pipe
 * @param {RegExp} pattern
 * @returns {Promise<string>} The pattern's group, in the first line that has it.
 */
export async function awaitLine(pipe, pattern) {
  const options = { close: ["close"], signal: AbortSignal.timeout(PATIENCE_MS) };
  const passed = [];
  for await (const [line] of on(createInterface(pipe), "line", options)) {
    const found = pattern.exec(line)?.[1];
    if (found) return found;
    passed.push(line);
  }
  throw new Error(`no line had ${pattern}:\n${passed.join("\n")}`);
}

/**
 * Runs `simmud` with a live view, and opens that. `problems` gathers all that goes wrong on the page.
 * @param {TestContext} test
 * @param {import("playwright-core").Browser} browser
 * @param {string[]} options
 */
export async function watch(test, browser, options) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
  const child = spawn(SIMMUD, [...options, "--web", "0"]);
  test.after(async () => {
    await page.close();
    child.kill("SIGKILL");
  });
  const url = await awaitLine(child.stderr, /^live view: (\S+)/);
  /** @type {string[]} */
  const problems = [];
  page.on("console", (message) => {
    if (["error", "warning"].includes(message.type())) problems.push(message.text());
  });
  page.on("pageerror", (error) => problems.push(String(error)));
  page.on("request", (request) => {
    if (!request.url().startsWith(url)) problems.push(`a request for ${request.url()}`);
  });
  page.setDefaultTimeout(PATIENCE_MS);
  await page.goto(url);

  /**
   * Waits until an element's text matches, and returns the match.
   * @param {string} id
   * @param {RegExp} pattern
   */
  async function read(id, pattern) {
    const match = await page.waitForFunction(
      ({ id, pattern }) => pattern.exec(document.getElementById(id)?.textContent ?? ""),
      { id, pattern },
    );
    return [...((await match.jsonValue()) ?? [])];
  }
  return { child, page, problems, read };
}
