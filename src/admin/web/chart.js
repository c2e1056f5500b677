// Calls as bars and their mean time as a line, each scaled to its own peak.

import { el } from "./dom.js";
import { count, duration } from "./format.js";

/** @import { Bucket } from "./types.js" */

const HEIGHT = 100;
const BAR_WIDTH = 0.7;

/** @param {Bucket[]} buckets Oldest first, and without gaps. */
export function chart(buckets) {
  const seconds = (buckets[1]?.start ?? 0) - (buckets[0]?.start ?? 0);
  const means = buckets.map(({ calls, total_duration_ms }) => (calls ? total_duration_ms / calls : null));
  const mostCalls = Math.max(...buckets.map((bucket) => bucket.calls));
  const slowest = Math.max(...means.map((mean) => mean ?? 0));
  const peaks = mostCalls ? `peaks: ${count(mostCalls / seconds)} calls/s, ${duration(slowest)}` : "";

  const picture = shape("svg", {
    viewBox: `0 0 ${buckets.length} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Rate and latency of calls. ${peaks}`,
  });
  buckets.forEach(({ calls, refused }, x) => {
    if (calls) picture.append(bar("rate", x, calls / mostCalls));
    if (refused) picture.append(bar("refused", x, refused / mostCalls));
  });
  picture.append(line(means.map((mean) => (mean === null ? null : mean / (slowest || 1)))));

  const labels = [`${Math.round((buckets.length * seconds) / 60)} min ago`, peaks, "now"];
  return [picture, el("p", { "aria-hidden": "true" }, ...labels.map((label) => el("span", {}, label)))];
}

/**
 * @param {string} series
 * @param {number} x
 * @param {number} share Of the full height.
 */
function bar(series, x, share) {
  const height = Math.max(share * HEIGHT, 2);
  return shape("rect", { class: series, x, y: HEIGHT - height, width: BAR_WIDTH, height });
}

/** @param {(number | null)[]} shares The line has a gap where there were no calls. */
function line(shares) {
  const moves = shares.map((share, x) => {
    if (share === null) return "";
    const point = `${x + BAR_WIDTH / 2} ${HEIGHT * (1 - share)}`;
    return (shares[x - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
  });
  return shape("path", { class: "latency", d: moves.join("") });
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}
