// Numbers and lists of cases as the page shows them. Users' text enters the page only as text nodes.

const byId = (id) => document.getElementById(id);
const whole = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// As jevcal.text.percent: never 0% or 100% unless it is.
function percent(share) {
  if (share > 0 && share < 0.01) return `${Number((100 * share).toPrecision(2))}%`;
  if (share >= 0.9995 && share < 1) return ">99.9%";
  return `${Number((100 * share).toFixed(1))}%`;
}

// A list that grows a page at a time. Each item is [example, what happened to it, its fault].
function showCases(place, items, pageSize) {
  const list = element("ul", "cases");
  const more = element("button", "screen-only");
  const extend = () => {
    const start = list.children.length;
    list.append(...items.slice(start, start + pageSize).map(caseItem));
    const left = items.length - list.children.length;
    more.textContent = `Show more (${whole(left)} left)`;
    more.hidden = left === 0;
    return list.children[start];
  };
  more.addEventListener("click", () => extend().querySelector("summary").focus());
  extend();
  place.replaceChildren(list, more);
}

function caseItem([example, outcome, fault]) {
  const facts = [["Case", example.id], ...example.details].flatMap(([term, text]) => [
    element("dt", "", term),
    element("dd", "", text),
  ]);
  return element(
    "li",
    fault,
    element("code", "command", example.command || `Case ${example.id}`),
    element("details", "", element("summary", "", outcome), element("dl", "", ...facts)),
  );
}
