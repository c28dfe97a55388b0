// The lists of cases, and what the page does for a phone and for paper.

const PHONE_WIDTH = 544;
const MOST_PHONE_COLUMNS = 3;

function startMistakes(gates, examples) {
  const root = byId("mistake-list");
  const list = new CaseList(root, 10);
  const show = () => {
    const [id, kind] = ["gate", "kind"].map((name) => root.querySelector(`[name=${name}]:checked`).value);
    const gate = gates.get(id);
    for (const each of all("[data-kind]", root)) each.textContent = whole(gate.mistakes[each.dataset.kind]);
    const items = examples
      .filter(({ mistakes }) => mistakes[id] && ["all", mistakes[id].fault].includes(kind))
      .map((example) => ({ example, rule: gates.describe(example, gate).rule, ...example.mistakes[id] }))
      .sort((a, b) => a.rank - b.rank);
    list.show(items, gate.mistakes[kind]);
  };
  for (const choice of all("[type=radio]", root)) choice.addEventListener("click", show);
  show();
  root.hidden = false;
  byId("mistakes-on-paper").classList.add("print-only");
}

// A cell of a matrix, a rule, a tag and a pattern each open their cases in the one dialog.
function startDialog(gates, examples) {
  const { spec } = gates;
  const dialog = byId("cell");
  const list = new CaseList(dialog, 50);
  // In a search box, Escape would only clear the text.
  list.box.addEventListener("keydown", ({ key }) => key === "Escape" && dialog.close());

  const open = (title, id, total, wanted) => {
    const gate = gates.get(id);
    const items = examples.flatMap((example) => {
      const found = gates.describe(example, gate);
      const outcome = `${found.label.sentence} The gate says ${spec.actions[found.action].name}.`;
      return wanted(found, example) ? [{ example, outcome, rule: found.rule, rank: Infinity, ...example.mistakes[id] }] : [];
    });
    byId("cell-title").replaceChildren(...inline(title));
    list.show(items.sort((a, b) => a.rank - b.rank || 0), total);
    dialog.showModal();
    // The autofocus attribute would log a complaint on a page opened at a #section.
    list.box.focus();
    dialog.scrollTop = 0;
  };

  for (const cell of all(".matrix button")) {
    cell.addEventListener("click", () => {
      const id = cell.closest("table").dataset.gate;
      const [label, action] = [Number(cell.dataset.label), Number(cell.dataset.action)];
      const title = `${gates.get(id).name}: the gate says ${spec.actions[action].name}. ${spec.labels[label].sentence}`;
      const total = Number(cell.querySelector("b").textContent.replaceAll(",", ""));
      open(title, id, total, (found) => found.kind.label === label && found.action === action);
    });
  }
  const openRows = (section, totals, title, wanted) => {
    for (const cell of all(`#${section} tbody th`)) {
      const name = cell.firstChild.textContent.trim();
      const [, total] = totals.find(([each]) => each === name) ?? [];
      if (total) rowButton(cell, () => open(`${title} \`${name}\``, "now", total, wanted(name)));
    }
  };
  openRows("rules", spec.casesByRule, "Decided by", (name) => (found) => found.rule === name);
  openRows("slices", spec.casesByTag, "Tagged", (name) => (_, { tags }) => tags.map(folded).includes(folded(name)));
  for (const heading of all("#mistakes > h3")) {
    const title = heading.textContent;
    const place = spec.patterns.findIndex(([each]) => each.replaceAll("`", "") === title.replaceAll("`", ""));
    const show = () => open(title, "now", spec.patterns[place][1], (_, { pattern }) => pattern === place);
    if (place >= 0) heading.append(" ", button("chip screen-only", "Show them", show));
  }
}

// A table that would be cut off, or squeezed, gives each row a card in which every cell is named.
function fitTables() {
  for (const table of all("table:not(.matrix)")) {
    const names = all("thead th", table).map((each) => each.textContent);
    for (const cell of all("tbody :is(th, td)", table)) cell.dataset.name = names[cell.cellIndex];
    table.classList.remove("stacked");
    const squeezed = innerWidth < PHONE_WIDTH && names.length > MOST_PHONE_COLUMNS;
    table.classList.toggle("stacked", squeezed || table.offsetWidth > table.parentElement.clientWidth + 1);
  }
}

async function start() {
  // Paper cannot be unfolded.
  let opened = [];
  addEventListener("beforeprint", () => {
    byId("cell")?.close();
    opened = all(".folded:not([open])");
    for (const each of opened) each.open = true;
  });
  addEventListener("afterprint", () => opened.forEach((each) => (each.open = false)));

  if (byId("spec")) {
    const spec = JSON.parse(byId("spec").textContent);
    const [rows, texts] = await Promise.all(["rows", "examples"].map((id) => inflate(byId(id).textContent)));
    const [gates, examples] = [new Gates(spec, new Engine(spec, rows)), JSON.parse(new TextDecoder().decode(texts))];
    startDialog(gates, examples);
    if (byId("mistake-list")) startMistakes(gates, examples);
    if (byId("controls")) {
      const traffic = spec.traffic && new Engine(spec.traffic, await inflate(byId("traffic").textContent));
      new Sliders(gates, examples, traffic);
    }
  }
  fitTables();
  addEventListener("resize", fitTables);
  for (const each of all(".folded")) each.addEventListener("toggle", fitTables);
  document.body.dataset.ready = "true";
}

start();
