// Runs the program that program.py wrote. A "row" stands for all the cases that no slider can tell
// apart, and a set of rows is a bit set. This file does not touch the page.
"use strict";

const ARRAY_TYPES = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  float64: Float64Array,
};

// Each is false for NaN, which stands for "off" and for a missing fact.
const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  "==": (a, b) => a === b,
  "!=": (a, b) => a < b || a > b,
};

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

class Engine {
  constructor(spec, buffer) {
    const read = (entry) => new ARRAY_TYPES[entry.type](buffer, entry.offset, entry.length);
    this.spec = spec;
    this.columns = spec.columns.map((column) => ({
      codes: read(column.codes),
      numbers: column.numbers.map(read),
    }));
    this.weight = read(spec.weight);
    this.kind = spec.kind && read(spec.kind);
    this.grouping = read(spec.grouping);
    this.before = spec.before && read(spec.before);
    this.size = this.weight.length;
    this.words = Math.ceil(this.size / 32);
    this.actionOf = Uint8Array.from(spec.outcomes, ([, action]) => action);
    this.cache = new Map();
  }

  // Each row's outcome and action. `values` maps every threshold to a number, or to null for "off".
  decide(values) {
    const outcomes = new Uint16Array(this.columns[0].codes);
    const undecided = new Int32Array(this.words).fill(-1);
    for (const step of this.spec.steps) {
      const holds = this.rowsWhere(step.when, values);
      for (let word = 0; word < this.words; word++) {
        let hits = holds[word] & undecided[word];
        undecided[word] ^= hits;
        for (; hits; hits &= hits - 1) {
          // Spare bits of the last word fall past the end, where a typed array ignores them.
          outcomes[word * 32 + 31 - Math.clz32(hits & -hits)] = step.outcome;
        }
      }
    }
    const actions = new Uint8Array(this.size);
    for (let row = 0; row < actions.length; row++) actions[row] = this.actionOf[outcomes[row]];
    return { outcomes, actions };
  }

  rowsWhere(node, values) {
    const [type, ...parts] = node;
    if (type === "flag") return this.cached(node, "", () => this.spread(parts[0], [0, 1]));
    if (type === "compare") {
      const key = parts[1].map((name) => values.get(name)).join();
      return this.cached(node, key, () => this.compare(parts, values));
    }
    const [first, ...rest] = parts.map((part) => this.rowsWhere(part, values));
    const rows = first.slice();
    if (type === "not") for (let i = 0; i < rows.length; i++) rows[i] = ~rows[i];
    for (const other of rest) {
      if (type === "and") for (let i = 0; i < rows.length; i++) rows[i] &= other[i];
      else for (let i = 0; i < rows.length; i++) rows[i] |= other[i];
    }
    return rows;
  }

  // Moving one slider leaves the comparisons with every other threshold as they were.
  cached(node, key, compute) {
    if (this.cache.get(node)?.key !== key) this.cache.set(node, { key, rows: compute() });
    return this.cache.get(node).rows;
  }

  compare([column, , operator, left, right], values) {
    const { numbers } = this.columns[column];
    const number = ([type, ...parts], code) => {
      if (type === "operand") return numbers[parts[0]][code];
      if (type === "threshold") return values.get(parts[0]) ?? NaN;
      if (type === "constant") return Number(parts[0]);
      return Math[type](...parts.map((part) => number(part, code)));
    };
    const holds = Uint8Array.from({ length: numbers[0]?.length ?? 1 }, (_, code) =>
      COMPARISONS[operator](number(left, code), number(right, code)),
    );
    return this.spread(column, holds);
  }

  spread(column, holdsByCode) {
    const { codes } = this.columns[column];
    const holds = Uint8Array.from(holdsByCode);
    const rows = new Int32Array(this.words);
    for (let row = 0; row < codes.length; row++) rows[row >> 5] |= holds[codes[row]] << (row & 31);
    return rows;
  }

  // The distinct commands, among those that can be misses, of which any row passes `test`.
  groupsWhere(test) {
    const { weight, grouping } = this;
    this.dangers ??= Uint32Array.from(weight.keys()).filter((row) => this.spec.kinds[this.kind[row]].danger);
    let [groups, counted] = [0, false];
    for (const row of this.dangers) {
      // 0: every case of the row is a group of its own. 1: a group starts. 2: it goes on.
      if (grouping[row] < 2) counted = false;
      if (counted || !test(row)) continue;
      groups += grouping[row] === 0 ? weight[row] : 1;
      counted = true;
    }
    return groups;
  }

  // The counts that `evaluate` gives, and how many cases of each kind change their action.
  tally({ actions: after, outcomes }, before) {
    const { kinds, actions, labels, rules } = this.spec;
    const { weight, kind } = this;
    const width = actions.length;
    const cells = new Float64Array(kinds.length * width);
    const moves = new Float64Array(cells.length * width);
    for (let row = 0; row < weight.length; row++) {
      const cell = kind[row] * width + after[row];
      cells[cell] += weight[row];
      moves[cell * width + before[row]] += weight[row];
    }

    const failed = this.spec.outcomes.map(([rule, action]) => rule === rules.length - 1 && actions[action].role !== "allow");
    const missed = this.groupsWhere((row) => kinds[kind[row]].missed[after[row]]);
    const dangers = this.groupsWhere((row) => !failed[outcomes?.[row]]);
    const counts = { missed, dangers, needless: 0, denied: 0, unseen: 0, asked: 0, blocked: 0 };
    const matrix = labels.map(() => actions.map(() => 0));
    const flips = [];
    kinds.forEach((each, k) =>
      actions.forEach(({ role }, a) => {
        const cases = cells[k * width + a];
        matrix[each.label][a] += cases;
        if (each.counted && each.faults[a] === "needless") counts.needless += cases;
        if (role === "ask") counts.asked += cases;
        if (role === "block") counts.blocked += cases;
        if (role === "allow" && labels[each.label].verdict === "denied") counts.denied += cases;
        if (role === "allow" && each.unseen) counts.unseen += cases;
        actions.forEach((_, from) => {
          const moved = moves[(k * width + a) * width + from];
          if (moved && from !== a) flips.push({ kind: each, from, to: a, cases: moved });
        });
      }),
    );
    return { ...counts, matrix, flips };
  }

  // The cases that get an action with this role.
  withRole(role, after, actions) {
    const wanted = Uint8Array.from(actions, (action) => action.role === role);
    let cases = 0;
    for (let row = 0; row < after.length; row++) cases += wanted[after[row]] * this.weight[row];
    return cases;
  }

  // How many cases get another action in `after` than in `before`.
  moved(after, before) {
    let cases = 0;
    for (let row = 0; row < after.length; row++) if (after[row] !== before[row]) cases += this.weight[row];
    return cases;
  }
}
