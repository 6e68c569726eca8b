// Works the daemon's pages in Chromium. pages_test.cc starts the daemon and its services.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { Browser } from "../../report/charts/browser.mjs";

const [profile, home, workerPid, undumpedPid, replacedDump, dumpedPid] = process.argv.slice(2);
const browser = await Browser.start(profile);

const address = () => browser.evaluate(() => location.href);
const pageText = () => browser.evaluate(() => document.body.innerText);
const names = (table) => browser.texts(`#${table} tbody td:first-child`);

// Does something that leaves the page, and waits for the next.
async function leave(action) {
  await browser.evaluate(() => (window.left = true));
  await action();
  const arrived = () => browser.evaluate(() => !window.left && document.readyState === "complete").catch(() => false);
  await until("the next page", arrived);
}

async function until(what, condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(20)) {
    assert(Date.now() < deadline, `waited in vain for ${what}`);
  }
}

const visit = (link) => leave(() => browser.send("Page.navigate", { url: home + link }));

async function follow(text, within = "body") {
  const found = await browser.evaluate((wanted, where) => {
    const link = [...document.querySelectorAll(`${where} a`)].find((one) => one.innerText.includes(wanted));
    link?.setAttribute("data-chosen", "");
    return Boolean(link);
  }, text, within);
  assert(found, `no link "${text}" in: ${await pageText()}`);
  await leave(() => browser.click("[data-chosen]", 0.1));
}

async function goHome() {
  await browser.evaluate((wanted) => [...document.links].find((link) => link.href === wanted).setAttribute("data-chosen", ""), home);
  await leave(() => browser.click("[data-chosen]"));
  assert.equal(await address(), home);
}

async function risingServiceOpensWhatGrew() {
  await until("the leaker to rise", async () => {
    await visit("");
    return /^svc-leaker.*rising/s.test(await browser.text("#services tbody tr:first-child"));
  });
  await follow("svc-leaker", "#services");
  assert.match(await pageText(), /the growth was touched by .*keep_block/);
  await goHome();
}

async function tablesSortFilterAndPage() {
  assert.equal((await names("services")).length, 10);
  await follow("See all 15", "#services");
  assert.equal((await names("services")).length, 15);
  assert.deepEqual(await browser.texts("#dumps"), []);

  await browser.click("input[type=search]");
  await browser.press(..."WORKER");
  await leave(() => browser.press("Enter"));
  await follow("Resident");
  assert.equal((await names("services"))[0], "svc-worker-07");
  await follow("Service", "thead");
  const sorted = Array.from({ length: 12 }, (_, i) => `svc-worker-${String(i + 1).padStart(2, "0")}`);
  assert.deepEqual(await names("services"), sorted);
  await follow("Service", "thead");
  assert.deepEqual(await names("services"), sorted.reverse());
  assert.equal(await address(), `${home}?table=services&q=WORKER&sort=name&order=desc`);

  await visit("?q=worker&sort=name&order=desc&page=2");
  assert.deepEqual(await names("services"), sorted.slice(10));
  await follow("Previous", "#services");
  assert.deepEqual(await names("services"), sorted.slice(0, 10));
  await follow("Show everything");
}

async function deadLinksLeadOn() {
  assert.match(await browser.text("#dumps"), new RegExp(`PID ${undumpedPid}\\) was killed by SIGKILL. No dump`));
  await visit(`report?pid=${dumpedPid}`);
  assert.match(await pageText(), new RegExp(`PID ${dumpedPid}\\) was killed by SIGKILL`));
  assert.match(await address(), /\/dumps\//);
  await goHome();

  await visit(`dumps/${replacedDump}`);
  await follow("The newest dump of svc-crasher");
  assert.match(await pageText(), new RegExp(`PID ${dumpedPid}\\) was killed`));
  await visit(`report?pid=${undumpedPid}`);
  await follow("The service svc-crasher as it is now");
  assert.match(await pageText(), /svc-crasher \(PID/);
  await visit("no/such/page");
  await goHome();
}

async function pagesFitAPhone() {
  await browser.resize(360, 740);
  for (const link of ["", "?table=processes&sort=growth", "?q=img", `dumps/${replacedDump}`]) {
    await visit(link);
    assert(await browser.evaluate(() => document.documentElement.scrollWidth <= document.documentElement.clientWidth), link);
  }
  await visit(`?table=processes&q=worker+${workerPid}`);
  await follow(`svc-worker-01 (${workerPid})`);
  assert.match(await pageText(), new RegExp(`PID ${workerPid}`));
}

try {
  await risingServiceOpensWhatGrew();
  await tablesSortFilterAndPage();
  await deadLinksLeadOn();
  await pagesFitAPhone();
  assert.deepEqual(browser.problems.filter((problem) => !problem.includes("status of 404")), []);
} finally {
  await browser.close();
}
