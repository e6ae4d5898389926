// Draws page.html from the runs that it holds. Text from the files reaches the page only through
// textContent, or through plain() into Plotly, which reads its labels as a kind of HTML.
"use strict";

const OURS = "halquant";
const LEAST_CHANGE = 0.03;
const COLOURS = ["#1f5fbf", "#9aa3b2", "#e08a1e", "#2a9d8f", "#8e5bb5", "#b3261e", "#5c4033"];
const [BLUE, GREY, , GREEN, , RED] = COLOURS;

const element = (id) => document.getElementById(id);
const runs = JSON.parse(element("runs").textContent);
const engines = JSON.parse(element("record").textContent);

const plain = (text) => text.replace(/[&<>]/g, (c) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[c]);
const distinct = (values) => [...new Set(values)];
const resultOf = (row, name) => (Object.hasOwn(row.contenders, name) ? row.contenders[name] : {});
const seconds = (row) => row.contenders[OURS].seconds;
const share = (row) => row.copy_seconds / seconds(row);
const isCached = (row) => row.calls > 1; // A copy is then no limit.
const microseconds = (time) => (time ? Number((time * 1e6).toPrecision(3)).toLocaleString("en") : "");
const contendersOf = (rows) => distinct([OURS, ...rows.flatMap((row) => Object.keys(row.contenders))]);

// "All threads" is the same workload on machines that have different numbers of them. The race
// times some tensors of the other groups in its own way.
const mannerOf = (row) => (row.group === "threads" ? `${row.threads} thr.` : row.group === "decode" ? "decode" : "");
const tensorOf = (row) => [row.target, row.operator, row.dtype, row.shape.join("x")];
const keyOf = (row) => JSON.stringify([...tensorOf(row), mannerOf(row)]);

// The parts of each name that tell the rows apart, and always the operator.
function labelsOf(rows, partsOf = (row) => [...tensorOf(row), mannerOf(row)]) {
  const names = rows.map(partsOf);
  const varies = (index) => index === 1 || names.some((name) => name[index] !== names[0][index]);
  return names.map((name) => name.filter((part, index) => part && varies(index)).join(" "));
}

function add(parent, tag, text, className) {
  const child = parent.appendChild(document.createElement(tag));
  if (text !== undefined) child.textContent = text;
  if (className) child.className = className;
  return child;
}

function draw(id, traces, layout, whyEmpty) {
  const place = element(id);
  Plotly.purge(place);
  place.replaceChildren();
  if (traces.every((trace) => trace.x.length === 0)) return add(place, "p", whyEmpty, "empty");
  const common = {
    font: { family: "system-ui, sans-serif", size: 12 },
    colorway: COLOURS,
    margin: { t: 30, r: 30, b: 45 },
    hoverlabel: { namelength: -1 },
  };
  return Plotly.newPlot(place, traces, { ...common, ...layout }, { responsive: true, displayModeBar: false });
}

function drawBars(id, rows, traces, xaxis, whyEmpty, more = {}) {
  const labels = labelsOf(rows).map(plain);
  const places = rows.map((_, index) => index);
  const layout = {
    height: 100 + rows.length * (9 + 7 * traces.length),
    bargap: 0.25,
    showlegend: traces.length > 1,
    legend: { orientation: "h", yanchor: "bottom", y: 1 },
    xaxis,
    yaxis: { tickvals: places, ticktext: labels, range: [rows.length - 0.5, -0.5], automargin: true, zeroline: false, ticklabelstandoff: 6 },
    ...more,
  };
  const bars = { type: "bar", orientation: "h", y: places, customdata: labels, hovertemplate: "%{customdata}: %{x}" };
  draw(id, traces.map((trace) => ({ ...bars, ...trace })), layout, whyEmpty);
}

const atOne = () => ({ type: "line", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1, line: { dash: "dot", width: 1 } });

function drawShare(rows) {
  const traces = contendersOf(rows).map((name) => ({
    name: plain(name),
    x: rows.map((row) => row.copy_seconds / resultOf(row, name).seconds),
  }));
  const xaxis = { title: { text: "share of a copy's bandwidth" }, tickformat: ".0%" };
  drawBars("share", rows, traces, xaxis, "No workload fits the filters.", { shapes: [atOne()] });
}

// A line for each set of rows that has a member in `group`, and a dotted one for each target's copy.
function drawLines(id, rows, group, partsOf, xOf, xaxis, whyEmpty) {
  const sets = new Map();
  for (const row of rows) {
    const key = JSON.stringify(partsOf(row));
    sets.set(key, [...(sets.get(key) ?? []), row]);
  }
  const lines = [...sets.values()].filter((set) => set.length > 1 && set.some((row) => row.group === group));
  for (const line of lines) line.sort((a, b) => xOf(a) - xOf(b));

  const labels = labelsOf(lines.map((line) => line[0]), partsOf);
  const trace = (line, name, timeOf) => ({
    name: plain(name),
    mode: "lines+markers",
    x: line.map(xOf),
    y: line.map((row) => row.bytes / timeOf(row) / 1e9),
  });
  const traces = lines.map((line, index) => trace(line, labels[index], seconds));
  for (const target of distinct(lines.map((line) => line[0].target))) {
    const first = lines.find((line) => line[0].target === target);
    const copy = trace(first, `copy, ${target}`, (row) => row.copy_seconds);
    traces.push({ ...copy, mode: "lines", line: { color: "#000", dash: "dot" } });
  }
  const spansDevices = distinct(lines.map((line) => line[0].target)).length > 1;
  const yaxis = { title: { text: "GB/s" }, rangemode: "tozero", type: spansDevices ? "log" : "linear" };
  draw(id, traces, { height: 400, xaxis, yaxis }, whyEmpty);
}

function drawScaling(all) {
  const rows = all.filter((row) => row.group !== "decode" && row.group !== "widths");
  drawLines(
    "size",
    rows.filter((row) => row.group !== "threads"),
    "sizes",
    (row) => [row.target, row.operator, row.dtype, `rows of ${row.shape.at(-1)}`],
    (row) => row.bytes,
    { title: { text: "bytes read and written" }, type: "log", dtick: 1, tickformat: "~s", ticksuffix: "B" },
    "No workload that fits the filters was timed at several sizes.",
  );
  // A line for every operator would be unreadable. The filters reach the others.
  const main = new Set(rows.filter((row) => row.group === "sizes").map((row) => row.operator));
  drawLines(
    "threads",
    rows.filter((row) => main.size === 0 || main.has(row.operator)),
    "threads",
    tensorOf,
    (row) => row.threads,
    { title: { text: "threads" }, tickvals: distinct(rows.map((row) => row.threads)) },
    "No workload that fits the filters was timed on several numbers of threads.",
  );
}

function drawWidths(all) {
  const partsOf = (row) => [row.target, row.operator, row.dtype];
  const lines = [...Map.groupBy(all.filter((row) => row.group === "widths"), (row) => JSON.stringify(partsOf(row))).values()];
  const labels = labelsOf(lines.map((line) => line[0]), partsOf);
  const traces = lines.map((line, index) => ({
    name: plain(labels[index]),
    mode: "lines+markers",
    x: line.map((row) => row.shape.at(-1)),
    y: line.map(share),
  }));
  const xaxis = { title: { text: "values in a row" }, type: "log", dtick: 1, tickformat: "~s" };
  const yaxis = { title: { text: "share of a copy" }, tickformat: ".0%", rangemode: "tozero" };
  draw("widths", traces, { height: 400, xaxis, yaxis }, "No workload of the sweep fits the filters.");
}

function drawTuned(rows) {
  const tuned = rows.filter((row) => row.untuned_seconds);
  const gains = tuned.map((row) => row.untuned_seconds / seconds(row) - 1);
  const xaxis = { title: { text: "gain" }, tickformat: "+.0%" };
  drawBars("tuned", tuned, [{ name: "", x: gains }], xaxis, "No workload that fits the filters runs a tuned kernel.");
}

function table(id, heads, lines, className) {
  element(id).replaceChildren();
  if (lines.length === 0) return;
  const body = add(element(id), "table");
  const head = add(body, "tr");
  for (const text of heads) add(head, "th", text);
  for (const cells of lines) {
    const line = add(body, "tr", undefined, className);
    for (const text of cells) add(line, "td", text);
  }
}

function drawRace(rows) {
  const ratio = (row, name) => seconds(row) / resultOf(row, name).seconds;
  const timed = (name, among) => among.filter((row) => ratio(row, name));
  const rivals = distinct([engines.name, ...contendersOf(rows).slice(1)]).filter((name) => timed(name, rows).length > 0);
  element("engines").textContent = rivals.includes(engines.name)
    ? `The engines are ${engines.engines}, on an ${engines.hardware} with PyTorch ${engines.versions.torch}. ${engines.source} ${engines.method}`
    : `The serving engines' times hold only for an ${engines.hardware}, and are shown only for its cells.`;

  const standings = distinct(rows.map((row) => row.target)).flatMap((target) =>
    rivals.flatMap((name) => {
      const cells = timed(name, rows).filter((row) => row.target === target);
      if (cells.length === 0) return [];
      const mean = Math.exp(cells.reduce((sum, row) => sum + Math.log(ratio(row, name)), 0) / cells.length);
      const worst = cells.reduce((a, b) => (ratio(b, name) > ratio(a, name) ? b : a));
      const cell = `${worst.operator} ${worst.shape.join("x")}`;
      return [[name, target, cells.length, mean.toFixed(2), ratio(worst, name).toFixed(2), cell]];
    }),
  );
  table("standings", ["rival", "target", "cells", "geometric mean", "worst", "the worst cell"], standings);

  const charted = rivals.filter((name) => name !== "PyTorch eager");
  const traces = charted.map((name) => ({ name: plain(name), x: rows.map((row) => ratio(row, name)) }));
  const racing = runs.filter((run) => run.rows.some((row) => row.group === "decode")).map((run) => run.name);
  const elsewhere = racing.length > 0 ? ` The race is in these runs: ${racing.join(", ")}.` : "";
  const whyEmpty = rows.length > 0 ? "No rival was timed." : `No cell of the race fits the filters.${elsewhere}`;
  drawBars("race", rows, traces, { title: { text: "halquant's time over the rival's" } }, whyEmpty, { shapes: [atOne()], showlegend: true });

  const labels = labelsOf(rows);
  const against = (row, name) =>
    ratio(row, name) ? `${microseconds(resultOf(row, name).seconds)} (${ratio(row, name).toFixed(2)})` : "";
  const lines = rows.map((row, index) => [
    labels[index],
    microseconds(seconds(row)),
    isCached(row) ? "" : `${(100 * share(row)).toFixed(0)}%`,
    ...rivals.map((name) => against(row, name)),
  ]);
  table("cells", ["cell", OURS, "share of a copy", ...rivals], lines);
}

// The list of regressions covers all groups, so that none hides behind that filter.
function drawChange(rows, inGroup, baseline) {
  const before = new Map((baseline?.rows ?? []).map((row) => [keyOf(row), row]));
  const changes = rows
    .filter((row) => before.has(keyOf(row)))
    .map((row) => {
      const old = before.get(keyOf(row));
      // The copy's code never changes, so its drift is the machine's.
      const drift = Math.abs(Math.log(row.copy_seconds / old.copy_seconds));
      const noise = Math.max(LEAST_CHANGE, 2 * Math.hypot(row.noise, old.noise) + drift);
      return { row, old, noise, change: share(row) / share(old) - 1 };
    })
    .sort((a, b) => a.change - b.change);

  const shown = changes.filter(({ row }) => inGroup(row));
  const colourOf = ({ change, noise }) => (change < -noise ? RED : change > noise ? GREEN : GREY);
  const trace = {
    name: "",
    x: shown.map(({ change }) => change),
    marker: { color: shown.map(colourOf) },
    error_x: { array: shown.map(({ noise }) => noise), color: BLUE, thickness: 1, width: 2 },
  };
  const whyEmpty = baseline ? "The two runs share no workload that fits the filters." : "Choose a run to compare with.";
  drawBars("change", shown.map(({ row }) => row), [trace], { title: { text: "change" }, tickformat: "+.0%" }, whyEmpty);

  const percent = (value) => `${(100 * value).toFixed(1)}%`;
  const lines = changes
    .filter(({ change, noise }) => change < -noise)
    .map(({ row, old, change, noise }) => [
      [...tensorOf(row), mannerOf(row)].join(" ").trim(),
      ...[share(old), share(row), change, noise].map(percent),
    ]);
  table("regressions", ["regression", "before", "now", "change", "noise"], lines, "regression");
}

function listFigures(rows) {
  const cell = (result) => {
    if (result.skipped !== undefined) return `skipped: ${result.skipped}`;
    const differing = result.differing === undefined ? "" : ` (${result.differing.toLocaleString("en")})`;
    return microseconds(result.seconds) + differing + (result.vectorized === false ? ", not vectorized" : "");
  };
  const names = contendersOf(rows);
  const withHost = rows.some((row) => row.host_seconds);
  const labels = labelsOf(rows);
  const lines = rows.map((row, index) => [
    labels[index],
    microseconds(row.copy_seconds),
    ...names.map((name) => cell(resultOf(row, name))),
    ...(withHost ? [microseconds(row.host_seconds)] : []),
  ]);
  table("figures", ["workload", "copy", ...names, ...(withHost ? ["host time, cached"] : [])], lines);
}

function listModelled(dtype) {
  const lines = Object.entries(JSON.parse(element("modelled").textContent))
    .filter(([kernel]) => dtype === "all" || kernel.split("_").includes(dtype))
    .map(([kernel, cost]) => [
      kernel,
      cost.tile.join("x"),
      cost.vector_instructions.toFixed(0),
      cost.bytes_moved.toLocaleString("en"),
      (cost.buffer_bytes / 1024).toFixed(0),
      cost.cycles.toFixed(2),
    ]);
  table("ascend", ["kernel", "tile", "vector instructions", "bytes moved", "buffer, KiB of 184", "modelled cycles"], lines);
}

// The choice survives if it is still offered. `none` names the choice of nothing.
function offer(id, names, none, preferred) {
  const select = element(id);
  const chosen = select.options.length > 0 ? select.selectedOptions[0].textContent : preferred;
  const texts = none ? [none, ...names] : names;
  select.replaceChildren(...texts.map((text) => new Option(text)));
  select.selectedIndex = Math.max(texts.indexOf(chosen), 0);
  return select.selectedIndex - (none ? 1 : 0);
}

function filterOn(field, rows, preferred) {
  const names = distinct(rows.map((row) => row[field]));
  const index = offer(field, names, "all", preferred);
  return (row) => index < 0 || row[field] === names[index];
}

function update() {
  const names = runs.map((run, index) => `${index + 1}. ${run.name}`);
  const run = runs[offer("run", names)];
  const baseline = runs[offer("baseline", names, "none", names[1])];
  const facts = (object) => Object.entries(object).map(([name, value]) => `${name}: ${value}`);
  element("about").textContent =
    [run.date, `commit ${run.commit}`, ...facts(run.hardware), ...facts(run.versions)].join(" · ");

  const filters = ["target", "operator", "dtype"].map((field) => filterOn(field, run.rows));
  const inGroup = filterOn("group", run.rows, "memory");
  const rows = run.rows.filter((row) => filters.every((passes) => passes(row)));
  drawShare(rows.filter((row) => inGroup(row) && !isCached(row)));
  drawRace(rows.filter((row) => row.group === "decode"));
  drawScaling(rows);
  drawWidths(rows);
  drawTuned(rows.filter(inGroup));
  drawChange(rows, inGroup, baseline);
  listFigures(rows.filter(inGroup));
  listModelled(element("dtype").value);
}

document.querySelector("form").addEventListener("change", update);
update();
