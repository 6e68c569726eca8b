// One page in headless Chromium, driven through the DevTools protocol on a pipe.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { pathToFileURL } from "node:url";

const KEY_CODES = { Tab: 9, Enter: 13, Escape: 27, End: 35, Home: 36, ArrowLeft: 37, ArrowUp: 38, ArrowRight: 39, ArrowDown: 40 };

export class Browser {
  requests = [];
  problems = [];  // exceptions, dialogs and console messages
  #replies = new Map();
  #nextId = 1;
  #loaded = new Set();  // the loaders of documents that have fired their load event

  static async start(profile) {
    const browser = new Browser();
    await browser.#launch(profile);
    return browser;
  }

  async #launch(profile) {
    this.process = spawn(process.env.CHROMIUM ?? "chromium", [
      "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
      "--disable-component-update", "--disable-sync", "--disable-extensions", "--disable-dev-shm-usage",
      "--allow-pre-commit-input",  // or input that comes before a page's first frame is dropped
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe", `--user-data-dir=${profile}`,
      ...(process.getuid() === 0 ? ["--no-sandbox"] : []), "about:blank",
    ], { stdio: ["ignore", "ignore", "pipe", "pipe", "pipe"] });
    let log = "";
    this.process.stderr.on("data", (text) => (log += text));
    this.process.on("exit", () => {
      for (const reply of this.#replies.values()) reply({ error: { message: `Chromium ended: ${log}` } });
    });
    let pending = "";
    this.process.stdio[4].setEncoding("utf8").on("data", (text) => {
      const messages = (pending + text).split("\0");
      pending = messages.pop();
      for (const message of messages) this.#receive(JSON.parse(message));
    });
    const { targetId } = await this.send("Target.createTarget", { url: "about:blank" });
    ({ sessionId: this.sessionId } = await this.send("Target.attachToTarget", { targetId, flatten: true }));
    for (const domain of ["Page", "Runtime", "Log", "Network"]) await this.send(`${domain}.enable`);
    await this.send("Page.setLifecycleEventsEnabled", { enabled: true });
    await this.send("Emulation.setFocusEmulationEnabled", { enabled: true });
    await this.resize(1280, 1400);
  }

  #receive(message) {
    const { id, method, params } = message;
    this.#replies.get(id)?.(message);
    this.#replies.delete(id);
    if (method === "Page.lifecycleEvent" && params.name === "load") {
      this.#loaded.add(params.loaderId);
      this.onLoad?.();
    }
    if (method === "Network.requestWillBeSent") this.requests.push(params.request.url);
    if (method === "Page.javascriptDialogOpening") this.send("Page.handleJavaScriptDialog", { accept: false });
    if (["Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening"].includes(method)) {
      this.problems.push(JSON.stringify(params));
    }
  }

  async send(method, params = {}) {
    const id = this.#nextId++;
    const reply = new Promise((resolve) => this.#replies.set(id, resolve));
    this.process.stdio[3].write(`${JSON.stringify({ id, method, params, sessionId: this.sessionId })}\0`);
    const { result, error } = await reply;
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }

  resize(width, height, deviceScaleFactor = 1) {
    return this.send("Emulation.setDeviceMetricsOverride", { width, height, deviceScaleFactor, mobile: false });
  }

  preferScheme(value) {
    return this.send("Emulation.setEmulatedMedia", { features: [{ name: "prefers-color-scheme", value }] });
  }

  // Always loads the page anew, since each address gets a query of its own.
  async open(path, fragment = "") {
    const { loaderId } = await this.send("Page.navigate", { url: `${pathToFileURL(path).href}?${this.#nextId}${fragment}` });
    while (!this.#loaded.has(loaderId)) await new Promise((resolve) => (this.onLoad = resolve));
  }

  // Back or forward, within one page.
  go(steps) {
    return this.evaluate((by) => new Promise((moved) => {
      addEventListener("popstate", () => moved(), { once: true });
      history.go(by);
    }), steps);
  }

  // Resolves once the page has handled what came before, such as a change of size.
  drawn() {
    return this.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn))));
  }

  // Calls `work` inside the page.
  async evaluate(work, ...values) {
    const { result, exceptionDetails } = await this.send("Runtime.evaluate",
      { expression: `(${work})(...${JSON.stringify(values)})`, returnByValue: true, awaitPromise: true });
    if (exceptionDetails) throw new Error(`${exceptionDetails.exception.description} with ${values}`);
    return result.value;
  }

  // Of the matching elements that are displayed.
  texts(selector) {
    return this.evaluate((wanted) => [...document.querySelectorAll(wanted)]
      .filter((found) => found.getClientRects().length > 0).map((found) => found.textContent), selector);
  }

  async text(selector) {
    return (await this.texts(selector)).join("\n");
  }

  // `across` is a share of the element's width, and `down` is in pixels.
  async click(selector, across = 0.5, down = 8) {
    const box = await this.evaluate((wanted) => {
      const found = document.querySelector(wanted);
      found.scrollIntoView({ block: "nearest" });
      return found.getBoundingClientRect().toJSON();
    }, selector);
    for (const type of ["mousePressed", "mouseReleased"]) {
      await this.send("Input.dispatchMouseEvent",
        { type, x: box.x + box.width * across, y: box.y + down, button: "left", clickCount: 1 });
    }
  }

  focus(selector) {
    return this.evaluate((wanted) => document.querySelector(wanted).focus(), selector);
  }

  async press(...keys) {
    for (const key of keys) {
      const event = { key, windowsVirtualKeyCode: KEY_CODES[key], text: key.length === 1 ? key : key === "Enter" ? "\r" : undefined };
      for (const type of ["keyDown", "keyUp"]) await this.send("Input.dispatchKeyEvent", { ...event, type });
    }
  }

  async close() {
    if (this.process.exitCode !== null || this.process.signalCode !== null) return;
    const ended = once(this.process, "exit");
    this.sessionId = undefined;
    this.send("Browser.close").catch(() => {});  // it may end before it replies
    await ended;
  }
}
