// The CPU time that an HTML report's main thread needs to load, and to answer each action.
//   node bench/page.mjs REPORT.html
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { Browser } from "../tests/report/charts/browser.mjs";

const page = process.argv[2];
if (!page) {
  console.error("usage: node bench/page.mjs REPORT.html");
  process.exit(2);
}
const profile = mkdtempSync(`${tmpdir()}/alloctrace-page-`);
const browser = await Browser.start(profile);
await browser.send("Performance.enable", { timeDomain: "threadTicks" });

async function busySeconds() {
  await browser.drawn();
  const { metrics } = await browser.send("Performance.getMetrics");
  return metrics.find(({ name }) => name === "TaskDuration").value;
}

const actions = {
  load: () => browser.open(page),
  "switch view": () => browser.click("#views [aria-pressed=false]"),
  invert: () => browser.click("#inverted"),
  zoom: () => browser.click("#flame", 0.01, 50),
  "reset zoom": () => browser.click("#unzoom"),
  "sort by function": () => browser.click("th.function button"),
  "next page": () => browser.click("#next"),
  search: () => browser.press("/", "1"),
  "pick a moment": () => browser.click("#plot", 0.5, 100),
};
let before = 0;
for (const [name, act] of Object.entries(actions)) {
  await act();
  const after = await busySeconds();
  console.log(`${name.padEnd(18)}${(1000 * (after - before)).toFixed(0).padStart(6)} ms`);
  before = after;
}
await browser.close();
rmSync(profile, { recursive: true, maxRetries: 5 });
