// The work of job.py.
const zlib = require("node:zlib");

const cache = new Map();

function makeRequest(id) {
  const items = Array.from({ length: 20 }, (_, i) => ({ sku: `item-${id + i}`, price: i * 1.5 }));
  return Buffer.from(JSON.stringify({ id, items }));
}

function handle(text) {
  const request = JSON.parse(text.toString());
  const names = request.items.map((item) => item.sku.toUpperCase()).sort();
  cache.set(request.id % 5000, names);
  const total = request.items.reduce((sum, item) => sum + item.price, 0);
  return zlib.deflateSync(`${total} ${names.join(" ")}`, { level: 1 });
}

console.log("ready");
require("node:readline").createInterface({ input: process.stdin }).on("line", async (line) => {
  const began = process.cpuUsage();
  for (let id = 0; id < Number(line); ++id) {
    handle(makeRequest(id));
    if (id % 100 === 0) await new Promise(setImmediate);  // zlib's handles are closed between turns
  }
  const used = process.cpuUsage(began);
  console.log((used.user + used.system) / 1e6);
});
