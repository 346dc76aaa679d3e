// Draws every .plot from the JSON inside it. Text reaches the page through textContent or a canvas only.
"use strict";

const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const font = (size) => `${size}px ${getComputedStyle(document.body).fontFamily}`;
const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
const short = (value) => (value >= 1000 ? `${number(value / 1000, 1)}k` : number(value, 2));
const time = (ms) => (ms >= 999.5 ? `${number(ms / 1000, 1)} s` : `${number(ms, ms < 9.95 ? 1 : 0)} ms`);
const UNITS = {
  count: { tick: short, value: (value) => number(value, 1) },
  per_second: { tick: (value) => `${short(value)}/s`, value: (value) => `${number(value)} a second` },
  ms: { tick: time, value: time },
  cores: { tick: short, value: (value) => `${number(value, 2)} cores` },
};
// A logarithmic axis has no zero.
const LOG_FLOOR = 0.1;

function element(tag, text, colour) {
  const made = document.createElement(tag);
  made.textContent = text;
  if (colour !== undefined) made.style.setProperty("--swatch", `var(--series-${colour})`);
  return made;
}

const tip = Object.assign(document.body.appendChild(element("div", "")), { className: "tip", hidden: true });
let plots = [];

// Small rates are clearer on a straight axis.
const isLogarithmic = (chart) => chart.log && (chart.unit === "ms" || chart.high >= 1000);

function valueAxis(chart) {
  if (chart.bars.length) return { range: [0, Math.max(chart.high, 4)], ticks: [] };
  if (isLogarithmic(chart) && chart.unit !== "ms") {
    // Logarithmic above 10 and straight below, so that a rate of zero has a place.
    const top = chart.high * 1.5;
    const powers = Array.from({ length: Math.floor(Math.log10(top)) - 1 }, (_, n) => 10 ** (n + 2));
    return { range: [0, top], ticks: [0, ...powers], scale: { distr: 4, asinh: 10 } };
  }
  if (isLogarithmic(chart)) {
    const low = Math.floor(Math.log10(Math.max(chart.low, LOG_FLOOR)));
    const top = Math.max(chart.high, 1) * 2;
    const powers = Array.from({ length: Math.floor(Math.log10(top)) - low + 1 }, (_, n) => 10 ** (low + n));
    const ticks = powers.filter((_, n) => powers.length < 7 || n % 2 === 1);
    return { range: [10 ** low, top], ticks, scale: { distr: 3 } };
  }
  const high = Math.max(chart.high, 1);
  const power = 10 ** Math.floor(Math.log10(high / 3));
  const nice = [1, 2, 5, 10].map((times) => times * power).find((step) => high / step <= 3.5);
  const step = chart.unit === "cores" ? nice : Math.max(nice, 1);
  const ticks = Array.from({ length: Math.floor((high * 1.1) / step) + 1 }, (_, n) => n * step);
  return { range: [0, high * 1.1], ticks };
}

function series(chart, { label, colour, shape }) {
  const stroke = style(`--series-${colour}`);
  const steps = uPlot.paths.stepped({ align: 1 });
  const timed = !chart.x.labels;
  return {
    label,
    stroke,
    width: timed ? 1.5 : 2,
    spanGaps: Boolean(chart.x.rates),
    fill: shape === "area" ? `${stroke}40` : undefined,
    dash: shape === "dashes" ? [6, 4] : undefined,
    paths: shape === "dots" ? () => null : timed && shape === "area" ? steps : undefined,
    points: { show: shape === "dots" || !timed, size: timed ? 3.5 : 6, fill: stroke, filter: alone },
  };
}

// Points to draw besides a line: those without a neighbour to be joined to, as in a herd of one instant.
function alone(plot, index, shown) {
  const values = plot.data[index];
  if (shown) return null;
  return values.flatMap((value, n) => (value !== null && values[n - 1] == null && values[n + 1] == null ? [n] : []));
}

function rule(ctx, from, to, colour, dash) {
  ctx.strokeStyle = ctx.fillStyle = colour;
  ctx.lineWidth = uPlot.pxRatio;
  ctx.setLineDash(dash.map((length) => length * uPlot.pxRatio));
  ctx.beginPath();
  ctx.moveTo(...from);
  ctx.lineTo(...to);
  ctx.stroke();
}

function drawBars(plot, chart) {
  const { ctx, bbox } = plot;
  const row = bbox.height / plot.scales.y.max;
  const height = Math.max(Math.min(row * 0.75, 12 * uPlot.pxRatio), uPlot.pxRatio);
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  chart.bars.forEach((bar, n) => {
    const [from, to] = [bar.start, bar.end].map((at) => plot.valToPos(at, "x", true));
    ctx.fillStyle = style(bar.failed ? "--series-4" : "--series-3");
    ctx.fillRect(from, bbox.top + row * (n + 0.5) - height / 2, Math.max(to - from, 2 * uPlot.pxRatio), height);
  });
  ctx.restore();
}

function drawLines(plot, chart) {
  const { ctx, bbox } = plot;
  const [right, gap] = [bbox.left + bbox.width, 4 * uPlot.pxRatio];
  ctx.save();
  Object.assign(ctx, { font: font(11 * uPlot.pxRatio), textAlign: "left", textBaseline: "bottom" });
  if (chart.limit) {
    const y = plot.valToPos(chart.limit.at, "y", true);
    rule(ctx, [bbox.left, y], [right, y], style("--quiet"), [2, 3]);
  }
  // On an axis shared with a longer run, an empty stretch must not look like a calm one.
  const over = Math.max(plot.valToPos(chart.x.step * chart.x.buckets, "x", true), bbox.left);
  if (right - over > gap) {
    ctx.fillStyle = `${style("--quiet")}14`;
    ctx.fillRect(over, bbox.top, right - over, bbox.height);
    ctx.fillStyle = style("--quiet");
    if (right - over > 18 * gap) ctx.fillText("run over", over + 2 * gap, bbox.top + bbox.height - gap);
  }
  const taken = [];
  for (const mark of chart.marks) {
    const x = plot.valToPos(mark.at, "x", true);
    if (x < bbox.left || x > right) continue;
    const colour = style(mark.fault ? "--bad" : "--text");
    rule(ctx, [x, bbox.top - gap], [x, bbox.top + bbox.height], colour, mark.fault ? [] : [4, 3]);
    // A label goes after its mark, before it, or after a label in its way. With no room it is left to the tooltip.
    const width = ctx.measureText(mark.label).width;
    const free = (at) => at >= 0 && at + width <= right && taken.every(([a, b]) => at > b || at + width < a);
    const inTheWay = taken.filter(([a, b]) => a <= x && x <= b).map(([, b]) => b + gap);
    const at = [x, x - width - 2 * gap, ...inTheWay].find(free);
    if (at === undefined) continue;
    taken.push([at - gap, at + width + gap]);
    ctx.fillText(mark.label, at, bbox.top - gap);
  }
  ctx.restore();
}

function describe(plot, chart) {
  const { left, top } = plot.cursor;
  const at = plot.posToVal(left, "x");
  if (chart.bars.length) {
    const bar = chart.bars[Math.floor((top / plot.over.clientHeight) * plot.scales.y.max)];
    return bar ? [element("b", `from ${number(bar.start, 3)} s`), element("div", bar.label)] : [];
  }
  const index = chart.x.labels ? plot.cursor.idx : Math.floor(at / chart.x.step);
  const heading = chart.x.labels ? chart.x.labels[index] : `${number(index * chart.x.step, 1)} s`;
  const values = chart.series.filter(({ values }) => values[index] != null);
  const near = chart.marks.filter((mark) => Math.abs(plot.valToPos(mark.at, "x") - left) < 6);
  return [
    element("b", [heading, ...near.map((mark) => mark.label)].join(" · ")),
    ...values.map((one) => element("span", `${one.label}: ${UNITS[chart.unit].value(one.values[index])}`, one.colour)),
  ];
}

function showTip(plot, chart, event) {
  tip.replaceChildren(...describe(plot, chart));
  tip.hidden = !tip.childElementCount;
  const fits = event.clientX + tip.offsetWidth + 24 < innerWidth;
  tip.style.left = `${Math.max(4, fits ? event.clientX + 14 : event.clientX - tip.offsetWidth - 14)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function key(chart) {
  const made = Object.assign(element("div", ""), { className: "key" });
  made.append(...chart.series.map(({ label, colour }) => element("span", label, colour)));
  if (chart.bars.some((bar) => bar.failed)) made.append(element("span", "query", 3), element("span", "failed", 4));
  if (chart.limit) made.append(element("em", `${chart.limit.label} ${UNITS[chart.unit].value(chart.limit.at)}`));
  if (isLogarithmic(chart)) made.append(element("div", "log scale"));
  return made;
}

// Rates stand at their logarithms, with a tick at each round one.
function rateAxis(rates) {
  const x = rates.map(Math.log10);
  const range = [x[0] - 0.1, x.at(-1) + 0.1];
  const round = [0, 1, 2, 3, 4, 5].flatMap((power) => [1, 3].map((times) => Math.log10(times * 10 ** power)));
  const splits = () => round.filter((at) => range[0] <= at && at <= range[1]);
  return { x, range, across: { splits, values: (_, at) => at.map((log) => UNITS.per_second.tick(Math.round(10 ** log))) } };
}

function draw(host) {
  const source = host.firstElementChild;
  const chart = JSON.parse(source.textContent);
  const { labels, rates, step, buckets, end } = chart.x;
  const byRate = rates && rateAxis(rates);
  // One point past the last bucket lets its step be drawn at full width.
  const x = byRate?.x ?? (labels ? labels.map((_, n) => n) : Array.from({ length: buckets + 1 }, (_, n) => n * step));
  const { range, ticks, scale } = valueAxis(chart);
  const drawn = chart.series.map(({ values, shape }) => {
    const floor = scale?.distr === 3 ? LOG_FLOOR : 0;
    const floored = values.map((value) => (value === null ? null : Math.max(value, floor)));
    return labels ? floored : [...floored, shape === "area" ? floored.at(-1) : null];
  });
  const axis = { stroke: style("--quiet"), font: font(11), ticks: { show: false }, gap: 4 };
  const every = Math.ceil((x.length * 44) / (host.clientWidth - 64));
  const across = labels
    ? { splits: () => x.filter((n) => (x.length - 1 - n) % every === 0), values: (_, at) => at.map((n) => labels[n]) }
    : { space: 60, values: (_, at) => at.map((seconds) => `${number(seconds, 2)} s`) };
  const tall = chart.bars.length ? Math.min(Math.max(chart.high * 6 + 44, 92), 260) : labels ? 220 : 140;

  host.replaceChildren(source);
  const options = {
    width: host.clientWidth,
    height: tall,
    padding: [20, 14, 0, 0],
    legend: { show: false },
    cursor: labels
      ? { y: false, drag: { x: false } }
      : { y: false, points: { show: false }, sync: { key: "time" }, bind: { dblclick: () => zoomOut } },
    scales: {
      x: labels ? { time: false, range: byRate?.range ?? [-0.3, x.length - 0.7] } : { time: false, min: 0, max: end },
      y: { ...scale, range: () => range },
    },
    axes: [
      { ...axis, ...(byRate?.across ?? across), size: 26, gap: 8, grid: { show: false } },
      {
        ...axis,
        size: 52,
        grid: { stroke: style("--rule"), width: 1 },
        splits: () => ticks,
        filter: (_, all) => all,
        values: (_, all) => all.map(UNITS[chart.unit].tick),
      },
    ],
    series: [{}, ...(drawn.length ? chart.series.map((one) => series(chart, one)) : [{}])],
    hooks: { draw: [(plot) => drawBars(plot, chart), (plot) => drawLines(plot, chart)] },
  };
  const plot = new uPlot(options, [x, ...(drawn.length ? drawn : [x.map(() => null)])], host);
  host.append(key(chart));
  plot.over.addEventListener("mousemove", (event) => showTip(plot, chart, event));
  plot.over.addEventListener("mouseleave", () => (tip.hidden = true));
  return { plot, end };
}

function zoomOut() {
  for (const { plot, end } of plots) if (end) plot.setScale("x", { min: 0, max: end });
}

// A canvas follows neither the page's width nor its colours by itself.
function drawAll() {
  const scrolled = scrollY;
  plots.forEach(({ plot }) => plot.destroy());
  plots = [...document.querySelectorAll(".plot")].map(draw);
  scrollTo(0, scrolled);
}

drawAll();
const fit = () => {
  if (plots.some(({ plot }) => plot.width !== plot.root.parentNode.clientWidth)) drawAll();
};
fit();
addEventListener("resize", fit);
addEventListener("scroll", () => (tip.hidden = true));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
