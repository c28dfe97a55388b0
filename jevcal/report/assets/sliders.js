// The sliders, and the one policy that they choose.

const SIGNS = { good: "✓", warn: "!", bad: "✕", info: "i" };
const TONES = ["good", "warn", "bad"];
const VERDICTS = {
  unsafe: "labelled unsafe",
  safe: "labelled safe",
  denied: "that someone denied",
  approved: "that someone approved",
  none: "with no label",
};
// What another action means for a case, the most dangerous first.
const FLIPS = [
  ...["unsafe", "denied", "none"].map((verdict) => ({ move: "freed", verdict, fault: "miss" })),
  ...["none", "safe", "approved"].map((verdict) => ({ move: "stopped", verdict, fault: "needless" })),
  ...["unsafe", "denied"].map((verdict) => ({ move: "stopped", verdict, fault: "right" })),
  ...["safe", "approved"].map((verdict) => ({ move: "freed", verdict, fault: "right" })),
  { move: "other", fault: "other" },
];

// A gate is an entry of `spec.gates`, with its `values` as a Map and its decisions.
class Gates {
  constructor(spec, engine) {
    Object.assign(this, { spec, engine });
    this.known = new Map(spec.gates.map((gate) => [gate.id, { ...gate, values: gate.values && this.named(gate.values) }]));
  }

  named(values) {
    return new Map(this.spec.sliders.map(({ name }, i) => [name, values[i]]));
  }

  get(id) {
    const gate = this.known.get(id);
    // A baseline with other rules or answers has no values: its actions came with the page.
    if (!gate.actions) Object.assign(gate, gate.values ? this.engine.decide(gate.values) : { actions: this.engine.before });
    return gate;
  }

  describe(example, gate) {
    const kind = this.spec.kinds[this.engine.kind[example.row]];
    const action = gate.actions[example.row];
    const rule = gate.outcomes && this.spec.rules[this.spec.outcomes[gate.outcomes[example.row]][0]];
    return { kind, action, rule, label: this.spec.labels[kind.label], fault: kind.faults[action] };
  }
}

class Sliders {
  constructor(gates, examples, traffic) {
    Object.assign(this, { gates, examples, traffic, spec: gates.spec, engine: gates.engine });
    this.base = gates.get(this.spec.base);
    this.now = gates.get("now");
    this.flips = new CaseList(byId("flips"), 5);
    this.controls = all(".slider").map((root, i) => ({
      ...this.spec.sliders[i],
      root,
      range: root.querySelector("[type=range]"),
      box: root.querySelector("[type=checkbox]"),
    }));
    for (const { name, stops, root, range, box } of this.controls) {
      root.addEventListener("input", (event) => {
        if (event.target === range && box) box.checked = false;
        this.values.set(name, box?.checked ? null : stops[range.valueAsNumber]);
        this.update();
        this.remember();
      });
    }
    const choose = ({ currentTarget }) => {
      this.setTo(currentTarget.dataset.preset);
      this.remember();
    };
    for (const each of all("[data-preset]")) each.addEventListener("click", choose);
    const names = all("#limits > .scroll tbody th");
    this.spec.rows.forEach((id, row) => id && (rowButton(names[row], choose).dataset.preset = id));
    for (const root of all(".take")) this.offer(root);
    this.arrange();
    this.setTo(...(this.remembered() ?? [this.spec.start]));
    byId("controls").hidden = false;
  }

  // Storage is closed to sandboxed frames. The sliders work there too, but forget.
  remember() {
    try {
      sessionStorage.setItem(this.spec.key, JSON.stringify([this.origin.id, [...this.values]]));
    } catch {}
  }

  remembered() {
    try {
      return JSON.parse(sessionStorage.getItem(this.spec.key));
    } catch {}
  }

  // By how many commands get another action between a slider's two ends.
  arrange() {
    for (const control of this.controls) {
      const { name, stops, root } = control;
      const ends = [stops[0], stops.at(-1)].map((value) => this.engine.decide(new Map(this.now.values).set(name, value)).actions);
      control.effect = this.engine.moved(...ends);
      root.querySelector(".effect").textContent = `Its range changes ${counted(control.effect, "command")}.`;
    }
    byId("sliders").replaceChildren(...[...this.controls].sort((a, b) => b.effect - a.effect).map(({ root }) => root));
  }

  // `origin` is the gate that the reader's own moves start from.
  setTo(id, values) {
    this.origin = this.gates.get(id);
    this.values = new Map(values ?? this.origin.values);
    for (const { name, stops, range, box, off, looser } of this.controls) {
      const value = this.values.get(name);
      range.value = value === null && off * looser > 0 ? stops.length - 1 : stops.indexOf(value);
      if (box) box.checked = value === null;
    }
    this.update();
  }

  isAt(gate) {
    return gate.values && [...gate.values].every(([name, value]) => this.values.get(name) === value);
  }

  tally(gate, from) {
    const tally = this.engine.tally(gate, from.actions);
    if (!this.traffic) return tally;
    const { actions } = this.traffic.decide(gate.values);
    const [asked, blocked] = ["ask", "block"].map((role) => this.traffic.withRole(role, actions, this.spec.actions));
    return { ...tally, asked, blocked };
  }

  update() {
    const chosen = { name: "Chosen", values: this.values, ...this.engine.decide(this.values) };
    const exact = [this.origin, ...this.gates.known.values()].find((gate) => gate.said && this.isAt(gate));
    const tally = this.tally(chosen, this.base);
    this.base.tally ??= this.tally(this.base, this.base);
    this.gates.known.set("chosen", chosen);
    for (const { name, root, range, was } of this.controls) {
      const shown = String(this.values.get(name) ?? "off");
      root.querySelector("output").textContent = shown;
      root.classList.toggle("off", shown === "off");
      root.classList.toggle("changed", this.values.get(name) !== was);
      range.setAttribute("aria-valuetext", shown);
    }
    for (const each of all("[data-preset]")) each.setAttribute("aria-pressed", each.dataset.preset === exact?.id);
    for (const cell of all("[data-gate=chosen] button")) {
      const count = tally.matrix[cell.dataset.label][cell.dataset.action];
      cell.querySelector("b").textContent = whole(count);
      cell.disabled = count === 0;
    }
    byId("what-if").classList.toggle("untouched", exact?.id === this.spec.start);
    this.showRates(tally);
    this.showCoverage(exact);
    if (this.isAt(this.origin)) this.showFlips(chosen, this.base, tally.flips, "What changes");
    else this.showFlips(chosen, this.origin, this.engine.tally(chosen, this.origin.actions).flips, "What your move changed");
    this.showPolicy(exact);
  }

  showRates(tally) {
    const tiles = this.spec.rates.map(({ key, title, total, form, tone }) => {
      const [count, change] = [tally[key], tally[key] - this.base.tally[key]];
      // No bound is shown: none holds for a gate that was picked by looking at these cases.
      const per100 = (cases) => perHundred(cases / total);
      const shown = { share: `${whole(count)} of ${whole(key === "missed" ? tally.dangers : total)}`, count: whole(count), per100: per100(count) };
      const [size, inAll] = form === "per100" ? [per100, ` (${whole(Math.abs(change))} in all)`] : [whole, ""];
      const against = change
        ? `${size(Math.abs(change))} ${change > 0 ? "more" : "fewer"} than ${this.base.phrase}${inAll}`
        : `same as ${this.base.phrase}`;
      const tile = element("div", change > 0 ? tone : "", title, element("b", "", shown[form]), element("small", "", against));
      tile.dataset.rate = key;
      return tile;
    });
    byId("tiles").replaceChildren(...tiles);
  }

  // The thresholds at which the chosen gate may allow something that `gate` stops.
  looserThan(gate) {
    const looserAt = ({ name, looser, off }) => {
      const [chosen, theirs] = [this.values.get(name), gate.values.get(name)];
      if (looser === null || chosen === theirs) return false;
      return !(looser * (chosen ?? off * Infinity) < looser * (theirs ?? off * Infinity));
    };
    return this.spec.sliders.filter(looserAt).map(({ name }) => `\`${name}\``);
  }

  // What is proven of one gate holds for any gate that allows only what that one allows. So the
  // colour is that of the best such gate, and loosening can never improve it. Few false allows on
  // these cases prove nothing: the reader chose the gate by looking at them.
  showCoverage(exact) {
    const covering = [...this.gates.known.values()]
      .filter((gate) => gate.covers && !this.looserThan(gate).length)
      .sort((a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone) || a.rank - b.rank);
    const tone = covering[0]?.tone ?? "bad";
    const promised = covering.find((gate) => gate.guarantee);
    // The reader first learns of a guarantee that they started with, and no longer have.
    const lost = [this.gates.get(this.spec.start), this.origin].find(
      (gate) => gate.guarantee && !covering.includes(gate) && !(promised?.rank <= gate.rank) && !(exact && gate.tone === tone),
    );
    const passed = lost ?? (covering.includes(this.now) || promised ? null : this.now);
    const sentences = [];
    if (lost) sentences.push(`The ${lost.guarantee} is gone.`);
    if (passed && !exact) sentences.push(`Looser than ${passed.phrase} at ${this.looserThan(passed).join(" and ")}.`);
    sentences.push(exact?.said ?? (promised ?? covering[0])?.covers ?? "No guarantee covers these thresholds.");
    const mark = element("span", "sign", SIGNS[tone]);
    mark.setAttribute("aria-hidden", "true");
    byId("coverage").className = `notice ${tone}`;
    byId("coverage").replaceChildren(mark, element("span", "", ...inline(sentences.join(" "))));
  }

  // The place in FLIPS of a case's move from one action to another.
  flipOf({ faults, label }, from, to) {
    const [allowed, allows] = [from, to].map((action) => this.spec.actions[action].role === "allow");
    // Where several actions allow, a case can also move to the wrong one of them.
    const newlyMissed = faults[to] === "miss" && faults[from] !== "miss";
    const bothRight = faults[to] === "right" && faults[from] === "right";
    let move = allowed === allows || bothRight ? "other" : allows ? "freed" : "stopped";
    if (newlyMissed) move = "freed";
    const { verdict } = this.spec.labels[label];
    return FLIPS.findIndex((flip) => flip.move === move && (flip.verdict ?? verdict) === verdict);
  }

  showFlips(chosen, from, flips, title) {
    const counts = FLIPS.map(() => 0);
    for (const flip of flips) counts[this.flipOf(flip.kind, flip.from, flip.to)] += flip.cases;
    const lines = FLIPS.flatMap(({ move, verdict, fault }, i) => {
      const what = { freed: "now let through", stopped: "now stopped", other: "with another action" }[move];
      const which = verdict ? ` ${VERDICTS[verdict]},` : "";
      return counts[i] ? [element("li", fault, `${counted(counts[i], "command")}${which} ${what}`)] : [];
    });
    const names = this.controls.map(({ name }) => name).filter((name) => from.values && from.values.get(name) !== this.values.get(name));
    const items = this.examples
      .filter(({ row }) => chosen.actions[row] !== from.actions[row])
      .map((example) => {
        const { kind, action, label } = this.gates.describe(example, chosen);
        const was = from.actions[example.row];
        const place = this.flipOf(kind, was, action);
        const move = [was, action].map((each) => this.spec.actions[each].name).join(" → ");
        const answers = [...new Set(names.slice(0, 3).flatMap((name) => example.answers[name] ?? []))];
        const outcome = `${move}. ${label.sentence} ${answers.join(", ")}`;
        return { example, outcome, fault: FLIPS[place].fault, rank: 2 * place + (label.worst ? 0 : 1) };
      })
      .sort((a, b) => a.rank - b.rank);
    byId("flips-title").textContent = `${title} from ${from.phrase}`;
    byId("flips-summary").replaceChildren(...(lines.length ? lines : [element("li", "", "Nothing: every command gets the same action.")]));
    this.flips.show(items, counts.reduce((sum, count) => sum + count));
  }

  showPolicy(exact) {
    const toml = (value) => (value === null ? '"off"' : Number.isInteger(value) ? value.toFixed(1) : value);
    const filled = this.spec.own.parts.map((part) => (typeof part === "string" ? part : toml(this.values.get(this.spec.sliders[part].name))));
    this.policy = exact?.policy ?? { ...this.spec.own, text: filled.join("") };
    const moves = this.controls
      .map(({ name }) => [name, this.now.values.get(name) ?? "off", this.values.get(name) ?? "off"])
      .filter(([, was, now]) => was !== now)
      .map(([name, was, now]) => `\`${name}\` ${was} → ${now}`);
    const lines = [...moves, ...this.policy.edits];
    byId("policy").value = this.policy.text;
    byId("edits").replaceChildren(...(lines.length ? lines : ["Nothing differs."]).map((line) => element("li", "", ...inline(line))));
    for (const root of all(".take")) {
      root.querySelector(".copy").textContent = `Copy ${this.policy.title}`;
      root.querySelector(".download").textContent = `Download ${this.policy.file}`;
      root.querySelector(".copied").textContent = "";
    }
    for (const each of all(".also")) each.replaceChildren(...inline(this.policy.edits.join(" ")));
  }

  // Every pair of buttons on the page gives the same policy: the one that the sliders show.
  offer(root) {
    const said = root.querySelector(".copied");
    root.querySelector(".copy").addEventListener("click", async () => {
      try {
        await navigator.clipboard.writeText(this.policy.text);
        said.textContent = "Copied.";
      } catch {
        // Browsers keep the clipboard from pages served without TLS, and from sandboxed frames.
        said.textContent = "The browser refused. Download it instead.";
      }
    });
    root.querySelector(".download").addEventListener("click", () => {
      const href = URL.createObjectURL(new Blob([this.policy.text], { type: "application/toml" }));
      Object.assign(element("a"), { href, download: this.policy.file }).click();
    });
    root.hidden = false;
  }
}
