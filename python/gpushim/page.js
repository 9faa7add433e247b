// Draws each .chart and .paging from the JSON element after it, which chart.py or paging.py wrote.
"use strict";

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const INK = "#1d2430";
const GREY = "#5b6575";
const GRID = "#eceef2";
const FONT = { family: "system-ui, sans-serif", size: 12, color: GREY };
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

function unitOf(size) {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return { name: UNITS[power], size: 1024 ** power };
}

function sizeText(size) {
  const unit = unitOf(size);
  return `${(size / unit.size).toFixed(unit.size > 1 ? 1 : 0)} ${unit.name}`;
}

function levelTraces(data, unit) {
  const level = (name, tops, color, style) => ({
    name,
    x: data.times,
    y: tops.map((size) => size / unit.size),
    text: data[name].map(sizeText),
    hovertemplate: "%{text}",
    mode: "lines",
    line: { shape: "hv", color, width: style.fill ? 0 : 2, simplify: false },
    fillcolor: color,
    ...style,
  });
  const withPending = data.live.map((live, i) => Math.min(live + data.pending[i], data.total[i]));
  // The line is left out while nothing is spilled, where it would only cover the axis.
  const spilled = data.spilled.map((size, i, all) => (size || all[i - 1] || all[i + 1] ? size : NaN));
  // Each area reaches down to zero and covers the one before, so no seam shows between them.
  return [
    level("idle", data.total, "#c3d9ec", { fill: "tozeroy", legendrank: 3 }),
    level("pending", withPending, "#f0b03f", { fill: "tozeroy", legendrank: 2 }),
    level("live", data.live, "#2f7ab9", { fill: "tozeroy", legendrank: 1 }),
    {
      ...level("spilled", spilled, "#ff5fb0", { legendrank: 4 }),
      visible: data.spilled.some(Boolean) || "legendonly",
    },
  ];
}

function lineTrace(name, samples, unit, line) {
  return {
    name,
    x: samples.times,
    y: samples.sizes.map((size) => size / unit.size),
    text: samples.sizes.map(sizeText),
    hovertemplate: "%{text}",
    mode: "lines",
    line: { shape: "hv", width: 1.5, ...line },
  };
}

function markTrace(name, marks, height, marker) {
  return {
    name,
    x: marks.times,
    y: marks.times.map(() => height),
    text: marks.labels,
    hovertemplate: "%{text}",
    mode: "markers",
    marker: { size: 10, ...marker },
    yaxis: "y2",
    cliponaxis: false,
  };
}

function layoutOf(data, unit, top, showsCeiling) {
  const shade = (fillcolor) => ([x0, x1]) => ({
    type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor, line: { width: 0 },
  });
  const shapes = [
    ...data.reclaiming.map(shade("rgba(29, 36, 48, 0.07)")),
    ...data.pauses.map(shade("rgba(126, 63, 191, 0.22)")),
  ];
  const annotations = [];
  if (data.peak.live) {
    annotations.push({
      text: "peak", x: data.peak.time, y: data.peak.live / unit.size,
      ax: data.peak.time < data.length / 2 ? 28 : -28, ay: -14, arrowhead: 6, arrowcolor: INK,
      arrowwidth: 1, font: { color: INK, size: 11 },
    });
  }
  if (showsCeiling) {
    const y = data.ceiling.size / unit.size;
    shapes.push({
      type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y,
      line: { color: GREY, width: 1, dash: "dot" },
    });
    annotations.push({
      text: data.ceiling.name, xref: "paper", x: 1, xanchor: "left", y, showarrow: false,
    });
  }
  return {
    shapes,
    annotations,
    margin: { l: 62, r: 36, t: 34, b: 32 },
    font: FONT,
    hovermode: "x unified",
    hoverdistance: 8,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: {
      range: [0, data.length || 1], ticks: "outside", ticksuffix: " s", exponentformat: "none",
      gridcolor: GRID, zeroline: false,
    },
    yaxis: {
      domain: [0, 0.9], range: [0, (1.08 * top) / unit.size], ticksuffix: ` ${unit.name} `,
      gridcolor: GRID, zerolinecolor: GREY,
    },
    yaxis2: { domain: [0.9, 1], range: [0, 1], visible: false, fixedrange: true },
  };
}

function stretchTitle(data) {
  const length = data.seconds < 1 ? `${(1000 * data.seconds).toFixed(0)} ms` : `${data.seconds.toFixed(2)} s`;
  if (!data.steps) return `Paging over ${length}, in which no step repeats`;
  return data.steps > 1 ? `${data.steps} typical steps, ${length} in all` : `A typical step, of ${length}`;
}

function drawPaging(chart, data) {
  const unit = unitOf(Math.max(...data.on_card.map((size, i) => size + data.away[i] + data.in_place[i])));
  const rate = unitOf(Math.max(...data.to_card, ...data.to_host, 1024 ** 2));
  const series = (name, values, scale, text, color, style) => ({
    name,
    x: data.times,
    y: values.map((value) => value / scale),
    text: values.map(text),
    hovertemplate: "%{text}",
    mode: "lines",
    line: { shape: style.yaxis ? "hv" : "linear", color, width: style.stackgroup ? 0 : 1.5 },
    fillcolor: color,
    ...style,
  });
  const place = (name, sizes, color) => series(name, sizes, unit.size, sizeText, color, { stackgroup: "places" });
  const copies = (name, rates, color) =>
    series(name, rates, rate.size, (size) => `${sizeText(size)}/s`, color, { yaxis: "y2" });
  const wait = (name, shares, color) =>
    series(name, shares, 1, (share) => `${share.toFixed(0)}%`, color, { yaxis: "y3", stackgroup: "waits" });
  const row = (title, domain, ticksuffix) => ({
    title: { text: title, font: { size: 12 } }, domain, ticksuffix, rangemode: "tozero", nticks: 5,
    gridcolor: GRID, zerolinecolor: GREY, automargin: true,
  });
  const traces = [
    place("on the card", data.on_card, "#2f7ab9"),
    place("in place", data.in_place, "#f0b03f"),
    place("away", data.away, "#ffa3d1"),
    copies("to the card", data.to_card, "#00875a"),
    copies("to the host", data.to_host, "#7e3fbf"),
    wait("idle for pages", data.stalled, "#c62828"),
    wait("reading in place (estimated)", data.reading, "#e8914a"),
  ];
  Plotly.newPlot(chart, traces, {
    title: { text: `<b>${stretchTitle(data)}</b>`, x: 0, y: 0.98, font: { size: 13, color: INK } },
    margin: { l: 62, r: 36, t: 58, b: 32 },
    font: FONT,
    hovermode: "x unified",
    hoversubplots: "axis",
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: {
      anchor: "y3", range: [data.times[0], data.times.at(-1)], ticks: "outside", ticksuffix: " s",
      gridcolor: GRID, zeroline: false,
    },
    yaxis: row("data", [0.52, 1], ` ${unit.name} `),
    yaxis2: row("bus", [0.25, 0.46], ` ${rate.name}/s `),
    yaxis3: { ...row("waits", [0, 0.19], "% "), range: [0, 100], dtick: 50 },
  }, CONFIG);
}

for (const chart of document.querySelectorAll(".paging")) {
  drawPaging(chart, JSON.parse(chart.nextElementSibling.textContent));
}

for (const chart of document.querySelectorAll(".chart")) {
  const data = JSON.parse(chart.nextElementSibling.textContent);
  const highest = Math.max(1, ...data.total, ...data.spilled, ...data.tensors.sizes);
  // A card that is mostly empty would flatten the picture.
  const tightest = Math.min(data.ceiling.size, ...data.room.sizes);
  const showsCeiling = data.ceiling.size > 0 && highest > tightest / 2;
  const top = showsCeiling ? Math.max(highest, data.ceiling.size) : highest;
  const unit = unitOf(top);
  const traces = [
    ...levelTraces(data, unit),
    lineTrace("tensors", data.tensors, unit, { color: INK }),
    lineTrace("room", data.room, unit, { color: "#c62828", dash: "dash" }),
    markTrace("rescue", data.rescues, 0.3, { symbol: "triangle-down", color: "#00875a" }),
    markTrace("failure", data.failures, 0.7, { symbol: "x", color: "#c62828" }),
  ];
  Plotly.newPlot(chart, traces, layoutOf(data, unit, top, showsCeiling), CONFIG);
}
