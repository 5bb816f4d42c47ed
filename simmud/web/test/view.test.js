// The live view in headless Chromium, on real peers.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { awaitLine, launch, watch } from "./rig.js";

const browser = await launch();
after(() => browser.close());

/**
 * Waits until a canvas shows one of the style sheet's colours.
 * @param {import("playwright-core").Page} page
 * @param {string} id
 * @param {string} colour
 */
function shows(page, id, colour) {
  return page.waitForFunction(
    ({ id, colour }) => {
      const canvas = /** @type {HTMLCanvasElement} */ (document.getElementById(id));
      const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
      copy?.drawImage(canvas, 0, 0);
      const pixels = copy?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
      const wanted = parseInt(getComputedStyle(canvas).getPropertyValue(colour).slice(1), 16);
      const view = new DataView(Uint8Array.from(pixels).buffer);
      for (let at = 0; at < view.byteLength; at += 4) {
        if (view.getUint32(at) >>> 8 === wanted) return true;
      }
      return false;
    },
    { id, colour },
    { polling: 100 },
  );
}

test("a person steers an avatar, kills a root and sees the tree repaired", async (t) => {
  // These bots stay in their regions, so only the keys can take one to another.
  const options = "swarm --peers 16 --regions 2 --activities positions --warmup 0s --duration 10m";
  const { page, problems, read } = await watch(t, browser, options.split(" "));
  await read("phase", /^playing/);

  await page.keyboard.down("ArrowLeft");
  await read("position", /^You are at 0, \d+ in region-0/);
  await page.keyboard.up("ArrowLeft");
  await page.keyboard.down("KeyD");
  await read("position", /^You are at 1[1-9]\d, \d+ in region-1, with [1-9]/);
  await page.keyboard.up("KeyD");
  await shows(page, "world", "--focus");
  await shows(page, "world", "--seen");

  const own = (await page.inputValue("#focus")).slice(0, 4);
  await page.click("#lookup");
  await read("path", new RegExp(`^Key \\w{4}: ${own} → \\w{4}`));
  await shows(page, "ring", "--path");

  const [, root, members] = await read("health", /^region-1: root (\w{4}), (\d+) members, whole/);
  await page.click("#kill-root");
  await read("notice", new RegExp(`^Killed ${root}: all leaf sets and trees repaired`));
  await read("summary", /15 peers$/);
  const [, left] = await read("health", new RegExp(`root (?!${root})\\w{4}, (\\d+) members, whole`));
  assert(Number(left) >= Number(members) - 1, `${left} of ${members} members are left`);
  await shows(page, "tree", "--seen");
  await read("position", /with [1-9]\d* others? in view/);

  await read("hops-legend", /lookups [\d.]+updates [\d.]+/);
  await read("latency-legend", /median [\d.]+/);
  await read("rates-legend", /messages [1-9]/);
  assert.deepEqual(problems, []);
});

test("names stay text", async (t) => {
  const name = `<img src=x onerror="document.title='run'">`;
  const options = ["peer", "--stdio", "--listen", "127.0.0.1:0", "--world", name];
  const { child, page, problems, read } = await watch(t, browser, options);
  const requests = [
    { id: 1, op: "subscribe", group: name },
    { id: 2, op: "put", group: name, object: name, value: "" },
  ];
  for (const request of requests) child.stdin.write(`${JSON.stringify(request)}\n`);
  await awaitLine(child.stdout, /"id":2,"ok":(true)/);

  await page.fill("#group", name);
  for (const id of ["summary", "health", "objects"]) await read(id, new RegExp(name));
  assert.equal(await page.locator("img").count(), 1);
  assert.equal(await page.title(), "Palmier");
  assert(await page.isHidden("#kill"));
  assert.deepEqual(problems, []);
});
