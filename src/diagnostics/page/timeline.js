"use strict";
// Draws what timeline_page.cpp packs. Text from the data reaches the page only as text nodes.

// In the order of Timeline::Kind. The colours are Okabe and Ito's, which colour-blind people can tell apart.
const KINDS = [
  ["Parameter", "#0072b2"],
  ["Gradient", "#d55e00"],
  ["Optimizer state", "#56b4e9"],
  ["Activation", "#009e73"],
  ["Workspace", "#f0e442"],
  ["Input", "#cc79a7"],
  ["Result", "#e69f00"],
  ["Constant", "#b4b4b4"],
].map(([name, colour]) => ({ name, colour }));
// In the order of Timeline::Step::Work. Those with a name get a lane beneath the chart.
const WORK = [{}, { lane: "Recompute" }, { lane: "Swap in" }, { lane: "Swap out" }, {}];
const RECOMPUTED = 1, SWAPPED_IN = 2, SWAPPED_OUT = 4;
const INK = "#1c2128", FAINT = "#57606a", GRID = "#e3e6ea";
const LANE_HEIGHT = 16, SHOWN_LINES = 15;

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const count = (number) => number.toLocaleString("en-US");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function sizeText(bytes, precision = 1) {
  const power = clamp(Math.floor(Math.log2(bytes || 1) / 10), 0, 2);
  return `${Number((bytes / 1024 ** power).toFixed(precision))} ${["B", "KiB", "MiB"][power]}`;
}

// The data

function unpack(text) {
  const values = [];
  [..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"].forEach((digit, value) => {
    values[digit.charCodeAt(0)] = value;
  });
  const numbers = [];
  for (let at = 0, number = 0, scale = 1; at < text.length; ++at) {
    const value = values[text.charCodeAt(at)];
    number += (value % 32) * scale;
    scale *= 32;
    if (value >= 32) continue;
    numbers.push(number % 2 ? -(number + 1) / 2 : number / 2);
    number = 0;
    scale = 1;
  }
  return numbers;
}

function readBlocks({ blocks, unit }) {
  const numbers = unpack(blocks), read = [];
  for (let at = 0, lower = 0; at < numbers.length; at += 7) {
    const [kind, marks, offset, bytes, advance, length, step] = numbers.slice(at, at + 7);
    lower += advance;
    read.push({ kind, marks, offset: offset * unit, bytes: bytes * unit, lower, upper: lower + length, step: lower + step });
  }
  return read;
}

// With its closing slash; empty if the lines have none in common.
function commonFolder(lines) {
  let folder = lines[0] ?? "";
  for (const line of lines) {
    while (!line.startsWith(folder)) folder = folder.slice(0, -1);
  }
  return folder.startsWith("/") && folder.lastIndexOf("/") > 0 ? folder.slice(0, folder.lastIndexOf("/") + 1) : "";
}

const data = JSON.parse(byId("data").textContent);
const folder = commonFolder(data.distinctSteps.map(([, , , line]) => line).filter(Boolean));
const distinctSteps = data.distinctSteps.map(([work, kernel, op, line]) => {
  return { work, kernel, op, line: line.slice(folder.length) };
});
const steps = unpack(data.steps).map((index) => distinctSteps[index]);
const blocks = readBlocks(data);
const lanes = WORK.map((_, work) => work).filter((work) => WORK[work].lane && distinctSteps.some((s) => s.work === work));
const duration = blocks.reduce((most, block) => Math.max(most, block.upper), steps.length);
const height = blocks.reduce((most, block) => Math.max(most, block.offset + block.bytes), 0);
// A limit far above would squash the blocks.
const limit = data.limit <= 1.5 * height ? data.limit : 0;

const live = new Float64Array(duration + 1);
for (const { lower, upper, bytes } of blocks) {
  live[lower] += bytes;
  live[upper] -= bytes;
}
for (let step = 1; step <= duration; ++step) live[step] += live[step - 1];
const peak = live.reduce((best, bytes, step) => (bytes > live[best] ? step : best), 0);

const isLive = (block, step) => block.lower <= step && step < block.upper;
const lineOf = (block) => steps[block.step]?.line ?? "";

function stepText(index) {
  if (!steps[index]) return "";
  const { kernel, op, line } = steps[index];
  return kernel + (op && op !== kernel ? ` of ${op}` : "") + (line ? ` at ${line}` : "");
}

// The chart

const canvas = byId("chart"), context = canvas.getContext("2d");
const whole = { left: 0, right: duration, bottom: 0, top: Math.max(height, limit) * 1.02 };
// What is shown: a range of steps and addresses, the step of the table, and the tests for blocks that stand out.
let view = whole, chosenStep = peak, pinned = null, hovered = null;
// The blocks' part of the canvas, in CSS pixels.
let plot = null;

const xOf = (step) => plot.left + ((step - view.left) / (view.right - view.left)) * plot.width;
const yOf = (address) => plot.bottom - ((address - view.bottom) / (view.top - view.bottom)) * plot.height;
const stepAt = (x) => view.left + ((x - plot.left) / plot.width) * (view.right - view.left);
const addressAt = (y) => view.bottom + ((plot.bottom - y) / plot.height) * (view.top - view.bottom);

function pattern(side, paint) {
  const tile = element("canvas", { width: side, height: side });
  paint(tile.getContext("2d"));
  return context.createPattern(tile, "repeat");
}

const MARKS = [
  {
    name: "Recomputed",
    bits: RECOMPUTED,
    fill: pattern(6, (tile) => {
      for (let at = 0; at < 6; ++at) tile.fillRect(at, 5 - at, 1, 1);
    }),
  },
  {
    name: "Swapped",
    bits: SWAPPED_IN | SWAPPED_OUT,
    fill: pattern(6, (tile) => {
      tile.fillStyle = "#fff";
      tile.fillRect(0, 0, 2, 2);
      tile.fillRect(3, 3, 2, 2);
    }),
  },
];

// As much of a block as is in view; null if none is.
function boxOf({ lower, upper, offset, bytes }) {
  if (upper <= view.left || lower >= view.right || offset + bytes <= view.bottom || offset >= view.top) return null;
  const x = xOf(Math.max(lower, view.left)), y = yOf(Math.min(offset + bytes, view.top));
  return { x, y, width: xOf(Math.min(upper, view.right)) - x, height: yOf(Math.max(offset, view.bottom)) - y };
}

function drawBlocks() {
  const standsOut = hovered ?? pinned, ratio = devicePixelRatio;
  const snap = (position) => Math.round(position * ratio) / ratio;
  for (const block of blocks) {
    const box = boxOf(block);
    if (!box) continue;
    // Whole pixels leave no seams, and a block that is large enough gives one up as a gap.
    const x = snap(box.x), y = snap(box.y);
    const width = Math.max(snap(box.x + box.width) - x, 1 / ratio) - (box.width > 8 ? 1 / ratio : 0);
    const tall = snap(box.y + box.height) - y - (box.height > 8 ? 1 / ratio : 0);
    if (tall <= 0) continue;
    const isDimmed = standsOut && !standsOut(block);
    context.fillStyle = isDimmed ? GRID : KINDS[block.kind].colour;
    context.fillRect(x, y, width, tall);
    if (isDimmed || !block.marks) continue;
    for (const { bits, fill } of MARKS) {
      if (!(block.marks & bits)) continue;
      context.fillStyle = fill;
      context.fillRect(x, y, width, tall);
    }
  }
}

function label(text, x, y, align, colour = FAINT) {
  context.textAlign = align;
  context.fillStyle = colour;
  context.fillText(text, x, y);
}

function* multiples(spacing, low, high) {
  for (let at = Math.ceil(low / spacing) * spacing; at <= high; at += spacing) yield at;
}

function drawAxes() {
  const spacing = 2 ** Math.max(0, Math.ceil(Math.log2(((view.top - view.bottom) * 40) / plot.height)));
  for (const address of multiples(spacing, view.bottom, view.top)) {
    context.fillStyle = GRID;
    context.fillRect(plot.left - 4, Math.round(yOf(address)), plot.width + 4, 1);
    label(sizeText(address, 3), plot.left - 7, yOf(address), "right");
  }
  const least = Math.max(1, ((view.right - view.left) * 70) / plot.width), decade = 10 ** Math.floor(Math.log10(least));
  const stride = [1, 2, 5, 10].find((factor) => factor * decade >= least) * decade;
  const y = plot.bottom + lanes.length * LANE_HEIGHT + 4;
  for (const step of multiples(stride, view.left, view.right - 0.5)) {
    context.fillStyle = FAINT;
    context.fillRect(Math.round(xOf(step + 0.5)), y, 1, 4);
    label(count(step), xOf(step + 0.5), y + 13, "center");
  }
  label("Step", plot.left - 24, y + 13, "right");
}

function drawLanes() {
  const top = (lane) => plot.bottom + 6 + lane * LANE_HEIGHT;
  lanes.forEach((work, lane) => {
    label(WORK[work].lane, plot.left - 7, top(lane) + 7, "right");
    context.fillStyle = "#f3f5f7";
    context.fillRect(plot.left, top(lane), plot.width, LANE_HEIGHT - 3);
    context.fillStyle = INK;
    for (let step = view.left; step < view.right; ++step) {
      if (steps[step]?.work !== work) continue;
      context.fillRect(xOf(step), top(lane), Math.max(xOf(step + 1) - xOf(step), 0.5), LANE_HEIGHT - 3);
    }
  });
}

function drawLimit() {
  if (!limit || limit < view.bottom || limit > view.top) return;
  context.fillStyle = INK;
  for (let x = plot.left; x < plot.right; x += 10) context.fillRect(x, Math.round(yOf(limit)) - 1, 6, 1.5);
  const isLeft = xOf(peak) > plot.left + plot.width / 2;
  label(`Budget: ${sizeText(limit)}`, isLeft ? plot.left : plot.right, yOf(limit) - 10, isLeft ? "left" : "right", INK);
}

// Dotted, since it must not hide a block that lives for one step.
function drawMarker(step, text) {
  if (step < view.left || step >= view.right) return;
  const x = Math.round(xOf(step + 0.5));
  context.fillStyle = text ? INK : FAINT;
  context.fill(new Path2D(`M ${x - 4.5} 18 h 10 l -5 8 z`));
  for (let y = plot.top - 2; y < plot.bottom; y += 5) context.fillRect(x, y, 1, 2);
  context.font = "600 12px system-ui, sans-serif";
  const half = context.measureText(text).width / 2;
  label(text, clamp(x, plot.left + half, plot.right - half), 9, "center", INK);
}

function draw() {
  const { width, height } = canvas.getBoundingClientRect();
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
  plot = { left: 84, right: width - 8, top: 30, bottom: height - 28 - lanes.length * LANE_HEIGHT };
  Object.assign(plot, { width: plot.right - plot.left, height: plot.bottom - plot.top });
  drawAxes();
  drawBlocks();
  drawLanes();
  drawLimit();
  drawMarker(chosenStep, "");
  drawMarker(peak, `Peak: ${sizeText(live[peak])} live`);
  byId("reset").hidden = view === whole;
}

// The legend and the table

function showLegend() {
  const entries = [
    ...KINDS.map(({ name, colour }, kind) => ({ name, fills: [colour], test: (block) => block.kind === kind })),
    ...MARKS.map(({ name, bits, fill }) => ({ name, fills: ["#8c959f", fill], test: (block) => block.marks & bits })),
  ];
  for (const { name, fills, test } of entries.filter(({ test }) => blocks.some(test))) {
    const swatch = element("canvas", { width: 16, height: 16 });
    for (const fillStyle of fills) Object.assign(swatch.getContext("2d"), { fillStyle }).fillRect(0, 0, 16, 16);
    const bytes = blocks.reduce((sum, block) => sum + (isLive(block, peak) && test(block) ? block.bytes : 0), 0);
    // The size of what is marked would pass for all that is swapped or recomputed.
    const size = fills.length === 1 ? element("span", { className: "hint" }, sizeText(bytes)) : "";
    const button = element("button", { title: "Click to show only these" }, swatch, name, size);
    button.onclick = () => {
      pinned = pinned === test ? null : test;
      for (const other of byId("legend").querySelectorAll("button")) other.ariaPressed = other === button && pinned !== null;
      draw();
    };
    byId("legend").append(button);
  }
}

function newHolder(name) {
  return { name, bytes: 0, blocks: new Set(), byKind: KINDS.map(() => 0), byOp: new Map() };
}

function hold(holder, block) {
  holder.bytes += block.bytes;
  holder.blocks.add(block);
  holder.byKind[block.kind] += block.bytes;
  const op = steps[block.step]?.op;
  if (op) holder.byOp.set(op, (holder.byOp.get(op) ?? 0) + block.bytes);
}

function holdersAt(step) {
  const byLine = new Map();
  for (const block of blocks.filter((block) => isLive(block, step))) {
    // C++ has no lines to give.
    const name = lineOf(block) || `(${steps[block.step]?.op || KINDS[block.kind].name.toLowerCase()})`;
    if (!byLine.has(name)) byLine.set(name, newHolder(name));
    hold(byLine.get(name), block);
  }
  const holders = [...byLine.values()].sort((a, b) => b.bytes - a.bytes);
  if (holders.length <= SHOWN_LINES + 1) return holders;
  const rest = newHolder(`(${count(holders.length - SHOWN_LINES)} more)`);
  for (const holder of holders.splice(SHOWN_LINES)) holder.blocks.forEach((block) => hold(rest, block));
  return [...holders, rest];
}

function holderRow(holder, most) {
  const bar = element("div", { className: "bar" });
  holder.byKind.forEach((bytes, kind) => {
    const style = `width: ${(100 * bytes) / most}%; background: ${KINDS[kind].colour}`;
    if (bytes) bar.append(element("span", { style, title: `${KINDS[kind].name}: ${sizeText(bytes)}` }));
  });
  const ops = [...holder.byOp].sort((a, b) => b[1] - a[1]).map(([op]) => op);
  const highlight = (test) => () => {
    hovered = test;
    draw();
  };
  return element(
    "tr",
    { onmouseenter: highlight((block) => holder.blocks.has(block)), onmouseleave: highlight(null) },
    element("td", {}, holder.name),
    element("td", { className: "wide" }, ops.slice(0, 3).join(", ") + (ops.length > 3 ? ", ..." : "")),
    element("td", { className: "number wide" }, count(holder.blocks.size)),
    element("td", { className: "number" }, sizeText(holder.bytes)),
    element("td", {}, bar),
  );
}

function choose(step) {
  chosenStep = step;
  const holders = holdersAt(step), most = Math.max(...holders.map((holder) => holder.bytes));
  byId("holders-title").textContent = `Lines that hold the most at ${step === peak ? "the peak" : `step ${count(step)}`}`;
  byId("holders-step").textContent = `${sizeText(live[step])} live in step ${count(step)}: ${stepText(step) || "none"}`;
  byId("holders").replaceChildren(...holders.map((holder) => holderRow(holder, most)));
  byId("to-peak").hidden = step === peak;
  draw();
}

// The pointer

function place(id, box) {
  byId(id).hidden = !box;
  if (box) byId(id).style = `left: ${box.x}px; top: ${box.y}px; width: ${box.width}px; height: ${box.height}px`;
}

function blockText(block) {
  const marks = [[RECOMPUTED, "recomputed"], [SWAPPED_IN, "swapped in"], [SWAPPED_OUT, "swapped out"]];
  const title = [KINDS[block.kind].name, sizeText(block.bytes, 2)];
  return [
    [...title, ...marks.filter(([bit]) => block.marks & bit).map(([, name]) => name)].join(", "),
    steps[block.step] ? `First used by ${stepText(block.step)}` : "",
    `Steps ${count(block.lower)} to ${count(block.upper - 1)}, from address ${count(block.offset)}`,
  ];
}

function showTip(event, { x, y }) {
  const step = stepUnder(x), address = addressAt(y), tip = byId("tip");
  const covers = (block) => isLive(block, step) && block.offset <= address && address < block.offset + block.bytes;
  const block = event.offsetY <= plot.bottom ? blocks.find(covers) : undefined;
  const lines = [...(block ? blockText(block) : []), `Step ${count(step)}: ${sizeText(live[step])} live`];
  if (!block) lines.push(stepText(step));
  place("outline", block && boxOf(block));
  tip.replaceChildren(...lines.map((line) => element("div", {}, line)));
  tip.style = "left: 0; top: 0";
  tip.hidden = false;
  const left = clamp(event.clientX + 14, 0, document.documentElement.clientWidth - tip.offsetWidth - 4);
  const isLow = event.clientY + 18 + tip.offsetHeight > innerHeight;
  tip.style = `left: ${left}px; top: ${event.clientY + (isLow ? -10 - tip.offsetHeight : 18)}px`;
}

const stepUnder = (x) => clamp(Math.floor(stepAt(x)), view.left, view.right - 1);

function pointOf({ offsetX, offsetY }) {
  return { x: clamp(offsetX, plot.left, plot.right), y: clamp(offsetY, plot.top, plot.bottom) };
}

// A drag along one axis keeps the other whole. Null for a click.
function dragBox(from, to) {
  const span = (a, b, low, high) => (Math.abs(a - b) < 8 ? [low, high - low] : [Math.min(a, b), Math.abs(a - b)]);
  const [x, width] = span(from.x, to.x, plot.left, plot.right), [y, height] = span(from.y, to.y, plot.top, plot.bottom);
  return Math.max(Math.abs(from.x - to.x), Math.abs(from.y - to.y)) < 8 ? null : { x, y, width, height };
}

function zoomTo({ x, y, width, height }) {
  const bottom = addressAt(y + height);
  view = { left: stepUnder(x), right: stepUnder(x + width) + 1, bottom, top: Math.max(addressAt(y), bottom + 64) };
  draw();
}

function listen() {
  let start = null;
  const clear = () => ["outline", "selection", "tip"].forEach((id) => place(id, null));
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    start = pointOf(event);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    clear();
    if (start) place("selection", dragBox(start, pointOf(event)));
    else if (event.offsetX >= plot.left) showTip(event, pointOf(event));
  };
  canvas.onpointerup = (event) => {
    if (!start) return;
    const box = dragBox(start, pointOf(event));
    clear();
    if (box) zoomTo(box);
    else choose(stepUnder(start.x));
    start = null;
  };
  canvas.onpointerleave = canvas.onpointercancel = () => {
    start = null;
    clear();
  };
  byId("reset").onclick = () => {
    view = whole;
    draw();
  };
  byId("to-peak").onclick = () => choose(peak);
  addEventListener("resize", draw);
}

document.title = byId("title").textContent = data.title;
for (const [name, value, title] of data.figures) {
  byId("figures").append(element("div", { title }, element("dt", {}, name), element("dd", {}, value)));
}
byId("notes").append(...data.notes.map((note) => element("li", {}, note)));
byId("folder").textContent = folder && `The files are in ${folder}`;
byId("empty").hidden = height > 0;
byId("main").hidden = height === 0;
if (height > 0) {
  showLegend();
  choose(peak);
  listen();
}
