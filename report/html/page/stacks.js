// The stacks that every table shares. A stack is the number of its innermost node in one tree.
class Stacks {
  constructor({ strings, frames, nodes, lines }) {
    this.byLine = lines;
    this.frames = frames.map(([label, name, short, file, line, module, inlined, library]) => ({
      label, line, inlined, library,
      name: strings[name], short: strings[short], file: strings[file], module: strings[module],
    }));
    this.labelOfFrame = Int32Array.from(this.frames, (frame) => frame.label);
    this.frameOfNode = nodes.frame;
    this.parent = new Int32Array(nodes.up.length);
    this.depth = new Int32Array(nodes.up.length);
    for (let node = 1; node < nodes.up.length; ++node) {
      this.parent[node] = node - nodes.up[node];
      this.depth[node] = this.depth[this.parent[node]] + 1;
    }

    // Whole paths, outermost first, are spelled out only for the stacks that are drawn.
    this.pathStart = new Int32Array(this.parent.length).fill(-1);
    this.paths = new Int32Array(1024);
    this.pathsUsed = 0;
  }

  // The number of the frame at `level` from the outermost, or the innermost; -1 past the end.
  frameAt(stack, level, inverted) {
    const depth = this.depth[stack];
    if (level >= depth) return -1;
    if (this.pathStart[stack] < 0) this.spellOut(stack);
    return this.paths[this.pathStart[stack] + (inverted ? depth - 1 - level : level)];
  }

  spellOut(stack) {
    this.pathStart[stack] = this.pathsUsed;
    this.pathsUsed += this.depth[stack];
    if (this.pathsUsed > this.paths.length) {
      const larger = new Int32Array(this.pathsUsed * 2);
      larger.set(this.paths);
      this.paths = larger;
    }
    for (let node = stack, at = this.pathsUsed; node !== 0; node = this.parent[node]) {
      this.paths[--at] = this.frameOfNode[node];
    }
  }

  // Innermost first.
  framesOf(stack) {
    const frames = [];
    for (let node = stack; node !== 0; node = this.parent[node]) frames.push(this.frames[this.frameOfNode[node]]);
    return frames;
  }

  // A short name for a frame's label that is the same in every report of the program.
  keyOf(frame) {
    const { name, file, line, module } = this.frames[frame];
    const isManaged = file && module.startsWith("[");  // such as [python]
    let hash = 0x811c9dc5;  // FNV-1a
    for (const letter of this.byLine || isManaged ? `${name} ${file}:${line}` : name) hash = Math.imul(hash ^ letter.codePointAt(0), 0x01000193);
    return (hash >>> 0).toString(36);
  }

  // Equal for stacks that are one row, although their lines may differ from view to view.
  identity(stack) {
    return this.framesOf(stack).map((frame) => frame.label).join();
  }

  // The innermost node outside the standard library, whose containers only pass requests on.
  siteNode(stack) {
    let node = stack;
    while (node !== 0 && this.frames[this.frameOfNode[node]].library) node = this.parent[node];
    return node || stack;
  }

  site(stack) {
    return this.frames[this.frameOfNode[this.siteNode(stack)]];
  }

  // The site, and then its callers for as far as there is room. What calls main tells nothing.
  caption(stack) {
    const frames = this.framesOf(this.siteNode(stack)).slice(0, 12);
    const [site, ...callers] = frames.slice(0, frames.findIndex((frame) => frame.name === "main") + 1 || undefined);
    const rest = callers.filter((frame) => !frame.library).map((frame) => ` ‹ ${frame.short}`);
    return [site.short, span("muted", rest.join(""))];
  }

  // The labels of the frames that hold `text` in their name or place, and the stacks with one.
  search(text) {
    const wanted = text.toLowerCase();
    const frames = Uint8Array.from(this.frames, (frame) =>
      `${frame.name} ${frame.file}:${frame.line} ${baseName(frame.module)}`.toLowerCase().includes(wanted));
    const stacks = new Uint8Array(this.parent.length);
    for (let node = 1; node < stacks.length; ++node) {
      stacks[node] = stacks[this.parent[node]] | frames[this.frameOfNode[node]];
    }
    const labels = new Set(this.labelOfFrame.filter((_, frame) => frames[frame]));
    return { labels, stacks };
  }
}

function baseName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

// "leak.c:12", or the module of a function without lines.
function placeOf(frame, whole = false) {
  const path = frame.file || frame.module;
  return (whole ? path : baseName(path)) + (frame.line ? `:${frame.line}` : "");
}
