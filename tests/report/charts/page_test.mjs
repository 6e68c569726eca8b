// Works the pages that page_test.cc wrote into the given folder, as a reader would.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Browser } from "./browser.mjs";

const HOSTILE = "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>";
const folder = process.argv[2];
const browser = await Browser.start(`${folder}/profile`);

const shows = async (selector, pattern) => assert.match(await browser.text(selector), pattern);
const lists = async (selector, expected) => assert.deepEqual(await browser.texts(selector), expected);
const places = (...expected) => lists("td.place div", expected);
const sizes = (...expected) => lists("td.number strong", expected);
const hostilePlace = "script><img src=x onerror=alert(2)>:1";
const flamePixels = () => browser.evaluate(() => document.querySelector("#flame").toDataURL());
const background = () => browser.evaluate(() => getComputedStyle(document.body).backgroundColor);
const chosenView = (pattern) => shows("#views [aria-pressed=true]", pattern);
const fragment = () => browser.evaluate(() => location.hash);

// Nothing sticks out sideways, and each row still shows its size, its function and its place.
async function fitsNarrowWindows() {
  await browser.click("tr.stack");
  await browser.click("summary");
  for (const width of [320, 700, 1120]) {
    await browser.resize(width, 800);
    await browser.drawn();
    assert.deepEqual(await browser.evaluate(() => {
      const { clientWidth, scrollWidth } = document.documentElement;
      const outside = [...document.querySelectorAll("body *:not(.clipped *, td *, svg *), .mark text")].filter((found) => {
        const { left, right } = found.getBoundingClientRect();
        return left < 0 || right > clientWidth;
      });
      const squeezed = [...document.querySelectorAll("td.figure, td.function, td.place, #views button")].filter((found) =>
        (found.matches(".function") ? found.clientWidth < 180 : found.clientWidth === 0 || found.scrollWidth > found.clientWidth));
      return [scrollWidth - clientWidth, ...[...outside, ...squeezed].map((found) => found.outerHTML.slice(0, 80))];
    }), [0], `at ${width} pixels`);
  }
}

const server = {
  "fits narrow windows": fitsNarrowWindows,

  async "opens on the live heap"() {
    await sizes("4.0 MiB", "2.0 MiB", "1.0 MiB");
    await places("cache.c:42", "session.c:7", hostilePlace);
    await shows("#views [aria-pressed=true]", /^live7\.0 MiB$/);
    await lists("#legend .figure", ["53.3%", "26.7%", "13.3%", "6.7%", "0%"]);
    await shows("#plot .peak text", /^peak 9\.0 MiB$/);
    assert.equal((await browser.texts("#plot .rss")).length, 1);
  },

  async "draws bands with the areas of their rows"() {
    const areas = await browser.evaluate(() => [...document.querySelectorAll("#plot .band")].map((band) => {
      const corners = band.getAttribute("d").match(/[-\d.e]+,[-\d.e]+/g).map((pair) => pair.split(",").map(Number));
      return Math.abs(corners.reduce((sum, [x, y], i) => sum + x * corners.at(i - 1)[1] - y * corners.at(i - 1)[0], 0));
    }));
    assert.deepEqual(areas.map((area) => Math.round((800 * area) / areas[0])), [800, 400, 200, 100, 0]);
  },

  async "keeps names as text"() {
    await browser.click("tr.stack:nth-child(5)");
    await lists("tr.frames li", [`${HOSTILE} ${HOSTILE}:1`, "main /src/main.c:5"]);
    await lists("#command", [HOSTILE]);
    assert.deepEqual(await browser.evaluate(() => [document.images.length, document.scripts.length]), [0, 2]);
  },

  async "searches"() {
    const plain = await flamePixels();
    await browser.press("/", ..."SESS");
    await places("session.c:7");
    await shows("#stacks-note", /^2\.0 MiB in 1 stack matching the search \(28\.6%\)$/);
    assert.notEqual(await flamePixels(), plain);
  },

  async "zooms and inverts"() {
    await browser.click("#flame", 0.7, 50);
    await shows("#flame-detail", /^2\.0 MiB 28\.6% .*open_session session\.c:7$/);
    await places("session.c:7");
    await browser.click("#unzoom");
    await browser.click("#flame", 0.1, 30);
    await shows("#stacks-note", /^7\.0 MiB in 3 stacks through main/);
    await browser.click("#inverted");
    await browser.click("#flame", 0.1, 30);
    await shows("#stacks-note", /^4\.0 MiB in 1 stack through cache_put/);
  },

  async "sorts"() {
    await browser.click("th:nth-child(4) button");
    await places("session.c:7", hostilePlace, "cache.c:42");
    await browser.click("th:nth-child(4) button");
    await places("cache.c:42", hostilePlace, "session.c:7");
    await browser.click("th.place button");
    await places("cache.c:42", hostilePlace, "session.c:7");
  },

  async "switches view and process"() {
    await browser.click("#views [name=peak]");
    await sizes("8.0 MiB", "1.0 MiB");
    await browser.focus("#process");
    await browser.press("ArrowDown");
    await lists("#title", ["app (PID 100)"]);
    await places("parse.c:31");
    await browser.press("ArrowDown");
    await lists("#title", ["worker (PID 101)"]);
    await lists("#legend .figure", ["1.0 MiB", "0 B"]);
  },

  async "shows the stacks at a moment"() {
    await browser.click("#plot", 0.25, 100);
    await places("parse.c:31", hostilePlace);
    await shows("#views [aria-pressed=true]", /^around 500 ms9\.0 MiB$/);
    await browser.click("#plot", 0.8, 100);
    await sizes("4.0 MiB", "2.0 MiB");
  },

  async "names each row's process"() {
    await lists("td.owner", ["app (PID 100)", "app (PID 100)", "worker (PID 101)"]);
    await browser.click("#plot", 0.25, 150);
    await lists("td.owner", ["app (PID 100)", "worker (PID 101)"]);
    await lists("#home", []);
  },

  async "keeps the choices in a link"() {
    await browser.focus("#process");
    await browser.press("ArrowDown");
    await browser.click("#plot", 0.8, 150);
    await browser.click("#inverted");
    await browser.click("#flame", 0.9, 30);
    await browser.press("/", ..."open s");
    await browser.send("Input.insertText", { text: "&#" });
    for (let tries = 0; tries < 600 && !(await fragment()).endsWith("%26%23"); ++tries) await new Promise((later) => setTimeout(later, 50));
    const seen = () => browser.texts("#title, [aria-pressed=true], #stacks-note, #legend-title, #warnings");
    await browser.send("Input.dispatchMouseEvent", { type: "mouseMoved", x: 1, y: 1 });
    const before = await seen();
    assert.match(before.join(), /app \(PID 100\).*around 1\.5 s.*Inverted.*through open_session matching/);
    await browser.open(`${folder}/server.html`, await fragment());
    assert.deepEqual(await seen(), before);
    assert.equal(await browser.evaluate(() => document.querySelector("#search").value), "open s&#");
  },

  async "goes back and forward"() {
    await browser.click("#views [name=allocated]");
    await browser.press("/", ..."parse");
    await places("parse.c:31");
    await browser.go(-1);
    await chosenView(/^allocated/);
    await shows("#stacks-note", /^15\.0 MiB in 4 stacks$/);
    await browser.go(-1);
    await chosenView(/^live/);
    await browser.go(1);
    await chosenView(/^allocated/);
  },

  async "says what a link names in vain"() {
    await browser.open(`${folder}/server.html`, "#pid=7&view=<img>&at=9e15&zoom=nothing&only=x");
    await chosenView(/^live7\.0 MiB$/);
    await shows("#warnings", /PID 7.*<img> view.*moment.*zooms/);
    await sizes("4.0 MiB", "2.0 MiB", "1.0 MiB");
  },

  async "needs no mouse"() {
    const tabTo = async (selector) => {
      for (let presses = 0; presses < 40; ++presses) {
        await browser.press("Tab");
        if (await browser.evaluate((wanted) => document.activeElement.matches(wanted), selector)) return;
      }
      assert.fail(`Tab never reached ${selector}`);
    };
    await tabTo("#plot");
    await browser.press("End", "ArrowLeft");
    await sizes("8.0 MiB", "1.0 MiB");
    await browser.press("Escape");
    await tabTo("#flame");
    await browser.press("ArrowDown", "ArrowDown", "ArrowRight", "Enter");
    await places("session.c:7");
    await browser.press("Escape");
    await tabTo("tr.stack");
    await browser.press("ArrowDown", "Enter");
    await shows("tr.frames", /^open_session \/src\/session\.c:7main/);
  },

  async "is light or dark"() {
    const light = await background();
    await browser.click("#theme");
    const dark = await background();
    assert.notEqual(dark, light);
    await browser.preferScheme("dark");
    await browser.open(`${folder}/server.html`);
    assert.equal(await background(), dark);
  },

  async "runs no script but its own"() {
    assert.equal(await browser.evaluate(() => {
      document.body.append(Object.assign(document.createElement("script"), { textContent: "window.ran = true" }));
      return window.ran ?? false;
    }), false);
    await browser.text("h1");  // the refusal is logged before this reply
    assert.match(browser.problems.splice(0).join(), /Content Security Policy/);
  },
};

async function showsThePeak() {
  await chosenView(/^peak68\.0 MiB$/);
  await sizes("64.0 MiB", "4.0 MiB");
  await lists("#legend .figure", ["4.0 MiB", "64.0 MiB", "0 B"]);
  await lists("#plot .peak text", ["peak 68.0 MiB"]);
}

const spike = {
  "fits narrow windows": fitsNarrowWindows,

  async "shows the peak's stacks for its circle, and for the outline below"() {
    await browser.click("#plot .peak .ring", 0.5, 4);
    await showsThePeak();
    await browser.go(-1);
    await chosenView(/^live/);
    await browser.click("#plot", 0.5, 150);
    await showsThePeak();
  },

  async "shows the peak's stacks for p"() {
    await browser.click("#plot", 0.5, 253);
    await sizes("4.0 MiB", "65.5 KiB");
    await shows("#view-note", /mean.*68\.0 MiB/);
    await places("cache.c:44", "or cache.c:42", "decode.c:9");
    await browser.press("p");
    await browser.send("Input.dispatchMouseEvent", { type: "mouseMoved", x: 1, y: 1 });
    await showsThePeak();
  },

  async "tells the lines of a function apart"() {
    await sizes("4.0 MiB");
    await places("cache.c:44 (3.0 MiB)", "cache.c:42 (1.0 MiB)");
    await browser.click("tr.stack");
    await shows("tr.frames li", /^cache_put \/src\/cache\.c:44 \(3\.0 MiB\), \/src\/cache\.c:42 \(1\.0 MiB\)\nmain \/src\/main\.c:5$/);
    await browser.click("#flame", 0.5, 50);
    await shows("#flame-detail", /cache\.c:44 \(3\.0 MiB\), cache\.c:42 \(1\.0 MiB\)$/);
    await browser.press("/", ..."cache.c:42");
    await sizes("1.0 MiB");
    await places("cache.c:42");
  },

  async "has each view's warnings and leak classes"() {
    await lists("#warnings", []);
    await browser.click("#views [name=resident]");
    await shows("#warnings", /page tables/);
    await lists("#leaks, td.leaks", []);
    await browser.click("#views [name=lost]");
    await lists("#warnings", []);
    await lists("#leaks strong", ["3.0 MiB", "1.0 MiB", "0 B", "0 B", "0 B"]);
    await lists("td.leaks div", ["definitely lost (3.0 MiB)", "indirectly lost (1.0 MiB)"]);
    await browser.press("/", ..."c:42");
    await lists("td.leaks div", ["indirectly lost"]);
  },

  async "opens with the text report's finding, and has one for each view"() {
    const finding = await browser.texts("#finding p");
    assert.match(finding[0], /4\.0 MiB.*75\.0% of it comes from cache_put at cache\.c:44,/);
    assert.ok(readFileSync(`${folder}/spike.txt`, "utf8").replace(/\s+/g, " ").replaceAll("`", "").includes(finding.join(" ")), finding);
    await browser.click("#finding .link");
    await chosenView(/^peak/);
    await shows("#finding p:first-child", /68\.0 MiB.*decode/);
  },

  async "leads home"() {
    await shows("#home", /Home/);
    assert.match(await browser.evaluate(() => document.querySelector("#home").href), /\/home\.html$/);
  },
};

const rebuilt = {
  async "takes no line that moved for a change"() {
    await sizes("0 B");
    await places("cache.c:44", "or cache.c:42");
  },
};

const pinned = {
  async "has the pinned view"() {
    await browser.click("#views [name=pinned]");
    await sizes("5.0 MiB");
    await shows("#view-note", /mostly empty pages/);
  },
};

const grouped = {
  async "lists groups of blocks, in the views that have them"() {
    await sizes("2.0 MiB", "1.0 MiB");
    await lists("td.function", ["2 MiB", "64 B"]);
    await lists("#views button", ["live3.0 MiB"]);
    await lists("#timeline, td.place", []);
  },
};

const awkward = {
  async "rounds as the text report does"() {
    const inText = [...readFileSync(`${folder}/awkward.txt`, "utf8").matchAll(/^#\d+ +(\S+) +(\S+ \S+)/gm)];
    assert.equal(inText.length, 8);
    await sizes(...inText.map((row) => row[2]));
    await lists("td.share", inText.map((row) => row[1]));
  },

  async "selects boxes that are too thin to be seen"() {
    await browser.focus("#flame");
    await browser.press("ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight");
    await shows("#flame-detail", /take_1048525/);
    await browser.resize(500, 800);
    await browser.drawn();
    await browser.press("ArrowLeft", "Enter");
    await sizes("1.2 MiB");
  },
};

const compared = {
  "fits narrow windows": fitsNarrowWindows,

  async "totals what grew and what shrank, and lists either"() {
    await lists("#changes button", ["Grew +3.0 MiB in 1 stack", "Shrank −1.0 MiB in 1 stack"]);
    await browser.click("#changes [name=shrank]");
    await places("session.c:7");
    await browser.open(`${folder}/compared.html`, await fragment());
    await places("session.c:7");
  },

  async "shows what grew and what shrank"() {
    await sizes("+3.0 MiB", "−1.0 MiB", "0 B");
    await shows("#views [aria-pressed=true]", /^live\+2\.0 MiB$/);
    await browser.click("#flame", 0.9, 50);
    await places("session.c:7");
  },
};

const dump = {
  "fits narrow windows": fitsNarrowWindows,

  async "leads with the cause, and draws what there is"() {
    await shows("#postmortem p:first-child", /app \(PID 100\).*OOM killer/);
    await shows("#views [aria-pressed=true]", /^resident48\.0 MiB$/);
    await lists("#lines [aria-pressed=true]", ["RSS", "Anonymous", "Mapped"]);
    assert.equal((await browser.texts("#plot .level")).length, 3);
    await lists("#plot .mark text", ["512.0 MiB refused", "killed by SIGKILL"]);
    await shows("#space-detail", /^64\.0 MiB 0x7f0000000000–0x7f0004000000 grow_arena/);
    await browser.focus("#space-map");
    await browser.press("ArrowLeft");
    await shows("#space-detail", /unmapped$/);
  },
};

const empty = {
  async "says that there is nothing"() {
    await lists("#stacks-note", ["0 B in 0 stacks"]);
    await lists("#timeline", []);
  },
};

const large = {
  async "holds every stack, and draws a page of them"() {
    await lists("#page-note", ["1–15 of 100,000"]);
    assert.ok(await browser.evaluate(() => document.querySelectorAll("*").length) < 1000);
    await browser.click("#next");
    await lists("#page-note", ["16–30 of 100,000"]);
    await browser.click("#flame", 0.01, 30);
    await shows("#stacks-note", /in 10,000 stacks through level0_9/);
    await browser.focus("#search");
    await browser.send("Input.insertText", { text: "level4_3" });
    await lists("#page-note", ["1–15 of 1,000"]);
  },
};

for (const [page, checks] of Object.entries({ server, spike, rebuilt, pinned, grouped, awkward, compared, dump, empty, large })) {
  for (const [name, check] of Object.entries(checks)) {
    try {
      await browser.preferScheme("light");
      await browser.resize(1280, 1400);
      await browser.open(`${folder}/${page}.html`);
      await check();
      assert.deepEqual(browser.problems.splice(0), []);
      const requests = browser.requests.splice(0).filter((url) => url !== "data:,");
      assert.deepEqual([...new Set(requests.map((url) => new URL(url).pathname.split("/").at(-1)))], [`${page}.html`]);
    } catch (error) {
      console.log(`${page}: ${name}: ${error.stack}\n${browser.problems.splice(0).join("\n")}`);
      browser.requests.length = 0;
      process.exitCode = 1;
    }
  }
}
await browser.close();
