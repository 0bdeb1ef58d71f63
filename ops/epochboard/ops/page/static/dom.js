// Building the page. A string only ever becomes a text node, with whatever could hide or reorder text escaped.

const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;
const SHORT = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
const unit = (half) => `\\u${half.charCodeAt(0).toString(16).padStart(4, "0")}`;

export const clean = (text) => String(text).replace(UNSEEN, (c) => SHORT[c] ?? c.split("").map(unit).join(""));

const present = (child) => child !== null && child !== undefined && child !== false && child !== "";
const nodes = (children) => children.flat(Infinity).filter(present).map((c) => (c instanceof Node ? c : clean(c)));

/** `spec` is "tag.class.class". A first child that is a plain object holds attributes and `on...` listeners. */
function build(create, spec, children) {
  const [tag, ...classes] = spec.split(".");
  const element = create(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (present(value)) element.setAttribute(name, value === true ? "" : value);
    }
  }
  for (const child of nodes(children)) element.append(child);
  return element;
}

export const h = (spec, ...children) => build((tag) => document.createElement(tag), spec, children);
export const svg = (spec, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), spec, children);
export const fill = (element, ...children) => element.replaceChildren(...nodes(children));

/** Laid-out JSON, whose only raw line ends are its layout's. */
export function block(text) {
  const element = h("pre");
  element.textContent = text.split("\n").map(clean).join("\n");
  return element;
}

export const number = (n) => n.toLocaleString("en-US");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const amounts = (byUnit) => Object.entries(byUnit).map(([name, n]) => `${n} ${name}`).join(", ");
export const joined = (items, between = ", ") => items.map((item, n) => [n ? between : "", item]);
export const some = (items, most, show = (each) => each, total = items.length) => [
  joined(items.slice(0, most).map(show)),
  total > most && h("span.dim", ` and ${number(total - most)} more`),
];

export function cut(text, most) {
  const letters = [...clean(text)];
  return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : letters.join("");
}

export function duration(seconds) {
  for (const [name, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${name}`;
  }
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
}

export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");

export function moment(time) {
  const date = new Date(time * 1000);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString("sv")} `;
  return h("time", { title: date.toString() }, day, clock(time));
}

const TONES = new Map(
  Object.entries({
    good: "commit committed completed done settled approved used valid",
    warn: "suspended waiting pending undoing stale superseded approval obligation paused",
    bad: "refusal refused retraction retracted unknown COMMIT_UNKNOWN escalated invalidated failed denied tainted",
    info: "running dispatched open effect task",
  }).flatMap(([tone, words]) => words.split(" ").map((word) => [word.toLowerCase(), tone])),
);

export const badge = (word, tone = TONES.get(word.toLowerCase())) => h(`span.badge.${tone ?? ""}`, word);
export const empty = (title, hint) => h("div.empty", h("strong", title), hint && h("p", hint));
export const section = (title, ...body) => h("section", h("h2", title), body);
export const button = (label, onclick, kind = "") => h(`button.${kind}`, { type: "button", onclick }, label);
export const notes = ({ cut: lines, hidden }) =>
  [...lines, hidden ? `Your grants hide ${number(hidden)} more.` : ""].filter(Boolean).map((line) => h("p.note", line));

/** Names beside their values. Those without a value are left out. */
export const facts = (byName) =>
  h("dl", Object.entries(byName).map(([name, value]) => nodes([value]).length > 0 && [h("dt", name), h("dd", value)]));

/** `columns` gives each heading the function that makes its cell. Columns that are empty throughout are left out. */
export function table(rows, columns) {
  const all = Object.entries(columns).map(([name, cell]) => [name, rows.map((row) => nodes([cell(row)]))]);
  const used = all.filter(([, cells]) => cells.some((cell) => cell.length));
  const head = h("thead", h("tr", used.map(([name]) => h("th", name))));
  const body = h("tbody", rows.map((_, n) => h("tr", used.map(([, cells]) => h("td", cells[n])))));
  return h("div.table", h("table", head, body));
}
