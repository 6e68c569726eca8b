// What the reader has chosen, as text in the URL's fragment, so that the address can be shared and
// the browser's Back button works. A choice that is empty is left out.
const CHOICES = ["pid", "view", "at", "inverted", "zoom", "search", "only"];
const LINK_DELAY_MS = 150;  // browsers limit how often the address may change

class Link {
  constructor(onChange) {
    addEventListener("popstate", () => {
      clearTimeout(this.timer);
      this.timer = this.lastKind = null;
      onChange(this.read());
    });
  }

  read() {
    const given = new URLSearchParams(location.hash.slice(1));
    return Object.fromEntries(CHOICES.map((name) => [name, given.get(name) ?? ""]));
  }

  // Changes of one `kind` in a row, such as the letters of a search, are one step of the history.
  write(choices, kind) {
    const continues = kind && kind === this.lastKind;
    this.lastKind = kind;
    if (!continues) this.flush();
    this.fragment = `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;
    if (continues) this.timer ??= setTimeout(() => this.flush(), LINK_DELAY_MS);
    else if (this.fragment !== location.hash) history.pushState(null, "", this.fragment);
  }

  flush() {
    if (!this.timer) return;
    clearTimeout(this.timer);
    this.timer = null;
    history.replaceState(null, "", this.fragment);
  }
}
