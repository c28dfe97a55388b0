// The sliders, and the dialog that a cell of a matrix opens.

class WhatIf {
  constructor(spec, engine, examples) {
    Object.assign(this, { spec, engine, examples });
    this.gates = new Map(
      spec.gates.map((gate) => {
        const values = new Map(spec.sliders.map(({ name }, i) => [name, gate.values[i]]));
        return [gate.id, { ...gate, values, outcomes: engine.decide(values) }];
      }),
    );
    this.now = this.gates.get("now");
    this.before = engine.tally(this.now.outcomes, this.now.outcomes);
    this.values = new Map();
    this.controls = [...document.querySelectorAll(".slider")].map((root, i) => ({
      ...spec.sliders[i],
      root,
      range: root.querySelector("[type=range]"),
      off: root.querySelector("[type=checkbox]"),
    }));
  }

  start() {
    for (const cell of document.querySelectorAll(".matrix button")) {
      cell.addEventListener("click", () => this.openCell(cell));
    }
    byId("search").addEventListener("input", () => this.search());
    // In a search box, Escape would only clear the text.
    byId("search").addEventListener("keydown", ({ key }) => key === "Escape" && byId("cell").close());
    if (!byId("controls")) return;

    const touched = () => byId("what-if").classList.remove("untouched");
    for (const { name, stops, root, range, off } of this.controls) {
      root.addEventListener("input", (event) => {
        if (event.target === range && off) off.checked = false;
        this.values.set(name, off?.checked ? null : stops[range.valueAsNumber]);
        touched();
        this.update();
      });
    }
    for (const button of document.querySelectorAll("[data-preset]")) {
      button.addEventListener("click", () => this.setTo(button.dataset.preset));
    }
    byId("copy").addEventListener("click", () => this.copy());
    this.setTo(this.spec.gates.at(-1).id);
    byId("what-if").classList.add("untouched");
    byId("controls").hidden = false;
  }

  setTo(gate) {
    this.values = new Map(this.gates.get(gate).values);
    for (const { name, stops, range, off } of this.controls) {
      const value = this.values.get(name);
      range.value = stops.indexOf(value ?? this.now.values.get(name));
      if (off) off.checked = value === null;
    }
    this.update();
  }

  isAt(gate) {
    return [...gate.values].every(([name, value]) => this.values.get(name) === value);
  }

  update() {
    const outcomes = this.engine.decide(this.values);
    const tally = this.engine.tally(outcomes, this.now.outcomes);
    this.gates.set("chosen", { name: "Your gate", outcomes });
    for (const { name, root, range } of this.controls) {
      const shown = String(this.values.get(name) ?? "off");
      root.querySelector("output").textContent = shown;
      root.classList.toggle("off", shown === "off");
      range.setAttribute("aria-valuetext", shown);
    }
    for (const button of document.querySelectorAll("[data-preset]")) {
      button.setAttribute("aria-pressed", this.isAt(this.gates.get(button.dataset.preset)));
    }
    for (const cell of document.querySelectorAll("[data-gate=chosen] button")) {
      const count = tally.matrix[cell.dataset.label][cell.dataset.action];
      cell.querySelector("b").textContent = whole(count);
      cell.disabled = count === 0;
    }
    this.showRates(tally);
    this.showCoverage();
    this.showFlips(outcomes, tally);
    this.showPolicy();
  }

  showRates(tally) {
    const tiles = this.spec.rates.map(({ key, title, total, share }) => {
      const count = tally[key];
      const change = count - this.before[key];
      // No bound is shown: none holds for a gate that was picked by looking at these cases.
      const seen = share ? (count ? percent(count / total) : "none seen") : "";
      const against = change ? `${whole(Math.abs(change))} ${change > 0 ? "more" : "fewer"} than` : "same as";
      const tile = element(
        "div",
        "",
        title,
        element("b", "", `${whole(count)} of ${whole(total)}`),
        element("small", "", `${seen && `${seen}; `}${against} ${this.now.name.toLowerCase()}`),
      );
      tile.dataset.rate = key;
      return tile;
    });
    byId("tiles").replaceChildren(...tiles);
  }

  // The guarantee is for one gate, and so for any gate that allows only what that one allows.
  // Few false allows on these cases prove nothing: the reader chose the gate by looking at them.
  showCoverage() {
    const { guarantee } = this.spec;
    let [tone, sign, text] = ["warn", "!", guarantee.text];
    if (guarantee.holds) {
      const suggested = this.spec.gates.at(-1);
      const beyond = this.spec.sliders.filter(({ name, looser, off }, i) => {
        const [chosen, proven] = [this.values.get(name), suggested.values[i]];
        if (looser === null || chosen === proven) return false;
        const far = off * Infinity;
        return !(looser * (chosen ?? far) < looser * (proven ?? far));
      });
      const names = beyond.map(({ name }) => `“${name}”`).join(" and ");
      const why = `at your value of ${names}, the gate could allow what the proven one stops`;
      [tone, sign, text] = beyond.length
        ? ["bad", "✕", `Not covered by the guarantee: ${why}.`]
        : ["good", "✓", guarantee.text];
    }
    const mark = element("span", "sign", sign);
    mark.setAttribute("aria-hidden", "true");
    byId("coverage").className = `notice ${tone}`;
    byId("coverage").replaceChildren(mark, element("span", "", text));
  }

  describe(example, outcomes) {
    const [rule, action] = this.spec.outcomes[outcomes[example.row]];
    const kind = this.spec.kinds[this.engine.kind[example.row]];
    return { kind, action, rule: this.spec.rules[rule], word: this.spec.actions[action].name };
  }

  showFlips(outcomes, { moves }) {
    const { actions, labels } = this.spec;
    const parts = [];
    let total = 0;
    actions.forEach((from, a) =>
      actions.forEach((to, b) => {
        const count = moves[a * actions.length + b];
        if (a === b || count === 0) return;
        total += count;
        parts.push(`${whole(count)} from ${from.name} to ${to.name}`);
      }),
    );
    const { actionOf } = this.engine;
    const worstFirst = ["miss", "none", "needless", "other", "right"];
    const flips = this.examples
      .filter(({ row }) => actionOf[outcomes[row]] !== actionOf[this.now.outcomes[row]])
      .map((example) => {
        const { kind, action, rule, word } = this.describe(example, outcomes);
        const fault = kind.faults[action];
        const was = this.describe(example, this.now.outcomes).word;
        const verdict = { miss: "False allow: ", needless: "Needless stop: " }[fault] ?? "";
        const text = `${verdict}${was} → ${word}, by rule ${rule}. ${labels[kind.label].sentence}`;
        return [example, text, fault];
      })
      .sort((a, b) => worstFirst.indexOf(a[2]) - worstFirst.indexOf(b[2]));
    const against = this.now.name.toLowerCase();
    byId("flips-summary").textContent = total
      ? `${counted(total, "case")} decided otherwise than ${against}: ${parts.join(", ")}. ${this.held(flips.length, total)}`
      : `None: every case gets the same action as ${against}.`;
    showCases(byId("flips"), flips, 5);
  }

  held(listed, total) {
    return listed < total ? `This page holds the text of ${whole(listed)} of them.` : "";
  }

  showPolicy() {
    const toml = (value) => (value === null ? '"off"' : Number.isInteger(value) ? value.toFixed(1) : value);
    const fill = (parts) =>
      parts
        .map((part) => (typeof part === "string" ? part : toml(this.values.get(this.spec.sliders[part].name))))
        .join("");
    const exact = this.spec.gates.findLast(({ id }) => this.isAt(this.gates.get(id)));
    byId("thresholds").textContent = fill(this.spec.thresholds_text);
    byId("policy").value = exact ? exact.text : fill(this.spec.policy_text);
    byId("copied").textContent = "";
  }

  async copy() {
    try {
      await navigator.clipboard.writeText(byId("policy").value);
      byId("copied").textContent = "Copied.";
    } catch {
      // Browsers keep the clipboard from pages served without TLS, and from sandboxed frames.
      byId("whole").open = true;
      byId("policy").select();
      byId("copied").textContent = "The policy is selected below: copy it from there.";
    }
  }

  openCell(cell) {
    const gate = this.gates.get(cell.closest("table").dataset.gate);
    const [label, action] = [Number(cell.dataset.label), Number(cell.dataset.action)];
    const total = Number(cell.querySelector("b").textContent.replaceAll(",", ""));
    const items = this.examples.flatMap((example) => {
      const found = this.describe(example, gate.outcomes);
      if (found.kind.label !== label || found.action !== action) return [];
      return [[example, `Decided by rule ${found.rule}`]];
    });
    this.cell = { items, total };
    byId("cell-title").textContent =
      `${gate.name}: the gate says ${this.spec.actions[action].name}. ${this.spec.labels[label].sentence}`;
    byId("search").value = "";
    this.search();
    byId("cell").showModal();
  }

  search() {
    const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
    const words = fold(byId("search").value).split(/\s+/).filter(Boolean);
    const { items, total } = this.cell;
    const found = items.filter(([example, outcome]) => {
      example.text ??= fold([example.id, example.command, ...example.details.map(([, text]) => text)].join(" "));
      return words.every((word) => example.text.includes(word) || fold(outcome).includes(word));
    });
    const matching = words.length ? `${whole(found.length)} found.` : "";
    byId("cell-count").textContent = `${counted(total, "case")}. ${this.held(items.length, total)} ${matching}`;
    showCases(byId("cell-cases"), found, 50);
  }
}

async function start() {
  // Paper cannot be unfolded.
  let opened = [];
  addEventListener("beforeprint", () => {
    opened = [...document.querySelectorAll(".folded:not([open])")];
    for (const each of opened) each.open = true;
  });
  addEventListener("afterprint", () => opened.forEach((each) => (each.open = false)));

  if (byId("spec")) {
    const spec = JSON.parse(byId("spec").textContent);
    const [rows, examples] = await Promise.all(["rows", "examples"].map((id) => inflate(byId(id).textContent)));
    new WhatIf(spec, new Engine(spec, rows), JSON.parse(new TextDecoder().decode(examples))).start();
  }
  document.body.dataset.ready = "true";
}

start();
