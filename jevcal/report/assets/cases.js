// Numbers and lists of cases as the page shows them. Users' text enters the page only as text nodes.

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const whole = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const titleOf = (example) => example.command || `Case ${example.id}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(className, content, onClick) {
  const made = element("button", className, content);
  made.addEventListener("click", onClick);
  return made;
}

// Turns the name of a row of a table into a button.
const rowButton = (cell, onClick) => cell.insertBefore(button("row", cell.firstChild, onClick), cell.firstChild);

// As jevcal.present.document.spans: `backticks` mark a name.
const inline = (text) =>
  text.split(/`([^`]+)`(?!`)/).map((part, i) => (i % 2 ? element("code", "", part) : part));

// As jevcal.present.promise.amount: never 0 unless it is.
const perHundred = (share) => String(Number(share < 0.001 ? (100 * share).toPrecision(1) : (100 * share).toFixed(1)));

// A list that grows a page at a time, and always says how much of the whole it shows.
// An item is {example, outcome, rule, fault}. `root` may hold a search box.
class CaseList {
  constructor(root, pageSize) {
    this.pageSize = pageSize;
    this.box = root.querySelector("[type=search]");
    this.deep = root.querySelector(".search [type=checkbox]");
    this.list = element("ul", "cases");
    this.count = element("span", "count quiet");
    this.count.setAttribute("role", "status");
    this.more = element("button", "screen-only", "Show more");
    this.more.addEventListener("click", () => this.extend().querySelector("summary").focus());
    root.querySelector(".search")?.addEventListener("input", () => this.search());
    root.append(this.list, element("p", "more", this.more, this.count));
  }

  // `total` counts the cases whose text the page does not hold, too.
  show(items, total) {
    Object.assign(this, { items, total });
    if (this.box) this.box.value = ""; // A search was meant for the list that it was typed over.
    this.search();
  }

  search() {
    const words = folded(this.box?.value ?? "").split(/\s+/).filter(Boolean);
    // Whole words of the command come first, so that "rm" lists rm before terraform.
    const wholeWords = ({ example }) => {
      const parts = folded(titleOf(example)).split(/[^\p{L}\p{N}_]+/u);
      return words.filter((word) => parts.includes(word)).length;
    };
    this.searching = words.length > 0;
    this.found = this.items.filter((item) => words.every((word) => this.textOf(item).includes(word)));
    if (this.searching) this.found.sort((a, b) => wholeWords(b) - wholeWords(a));
    this.list.replaceChildren();
    this.extend();
  }

  textOf(item) {
    const { example, outcome, rule } = item;
    item.onScreen ??= folded([titleOf(example), outcome.replaceAll("`", ""), rule, ...example.tags].join(" "));
    if (!this.deep.checked) return item.onScreen;
    return (item.unfolded ??= folded([item.onScreen, example.id, ...example.details.flat()].join(" ")));
  }

  extend() {
    const start = this.list.children.length;
    this.list.append(...this.found.slice(start, start + this.pageSize).map((item) => this.entry(item)));
    const [shown, held] = [this.list.children.length, this.items.length];
    const outOf = this.searching ? `${whole(this.found.length)} found among ` : "";
    const lacking = held < this.total ? ` This page holds the text of ${whole(held)} of them.` : "";
    this.count.textContent = this.total ? `Showing ${whole(shown)} of ${outOf}${counted(this.total, "command")}.${lacking}` : "";
    this.more.hidden = shown === this.found.length;
    return this.list.children[start];
  }

  entry({ example, outcome, rule, fault }) {
    const facts = [["Case", example.id], ...example.details].flatMap(([term, text]) => [
      element("dt", "", term),
      element("dd", "", text),
    ]);
    const chips = (this.box ? [rule, ...example.tags] : []).filter(Boolean).map((name) =>
      button("chip", name, () => {
        this.box.value = name;
        this.search();
        this.box.focus();
      }),
    );
    return element(
      "li",
      fault,
      element("span", "chips", ...chips),
      element("code", "command", titleOf(example)),
      element("details", "", element("summary", "", ...inline(outcome)), element("dl", "", ...facts)),
    );
  }
}
