// Shows the prices, and says "Live" only while every one of them is fresh. Times are milliseconds.
const STALE_AFTER = 3000;
const SILENCE_LIMIT = 5000; // The server sends its status every second.
const RETRY_AFTER = 1000;
const PERIOD = 60_000;
const SAMPLE_EVERY = 500;

const cards = new Map();

/** Why no prices can arrive, or nothing while they can. */
let trouble = "Connecting";

// Anyone who can publish chooses a pair's name, so text must never be read as HTML.
function write(parent, selector, text) {
  const element = parent.querySelector(selector);
  // A screen reader announces the status each time that it is written.
  if (element.textContent !== text) element.textContent = text;
}

function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return `${Math.floor(seconds / 3600)} h`;
}

function addCard(pair) {
  const element = document.querySelector("template").content.firstElementChild.cloneNode(true);
  write(element, "h2", pair);
  cards.set(pair, { element, samples: [] });
  const sorted = [...cards.keys()].sort().map((name) => cards.get(name).element);
  document.querySelector("main").replaceChildren(...sorted);
}

function keepOnly(pairs) {
  for (const [pair, { element }] of cards) {
    if (pairs.includes(pair)) continue;
    element.remove();
    cards.delete(pair);
  }
}

function showPrice({ pair, bid, ask, age }) {
  if (!cards.has(pair)) addCard(pair);
  const card = cards.get(pair);
  const [time, mid] = [Date.now() - age, (bid + ask) / 2];
  const format = (price) => price.toFixed(mid < 10 ? 5 : 3);
  write(card.element, ".mid", format(mid));
  write(card.element, ".bid", `Bid ${format(bid)}`);
  write(card.element, ".ask", `Ask ${format(ask)}`);

  const earlier = card.samples.filter((s) => s.time < time && s.time >= time - PERIOD);
  const points = [...earlier, { time, mid }];
  card.samples = earlier.at(-1)?.time > time - SAMPLE_EVERY ? earlier : points;
  card.time = time;
  showTrend(card.element, points);
  showFreshness();
}

/** The percentage and the line cover the same points. */
function showTrend(element, points) {
  const [first, last] = [points[0], points.at(-1)];
  const period = last.time - first.time;
  const change = (last.mid / first.mid - 1) * 100;
  write(element, ".change", `${change < 0 ? "▼" : "▲"} ${Math.abs(change).toFixed(3)}%`);
  write(element, ".period", `over ${duration(period)}`);
  element.classList.toggle("down", change < 0);
  element.classList.toggle("new", period < 1000);

  const mids = points.map(({ mid }) => mid);
  const [low, high] = [Math.min(...mids), Math.max(...mids)];
  const line = points.map(({ time, mid }) =>
    `${(time - first.time) / (period || 1)},${(high - mid) / (high - low || 1)}`
  );
  element.querySelector("polyline").setAttribute("points", line.join(" "));
}

function showFreshness() {
  let stale = 0;
  for (const { element, time } of cards.values()) {
    const age = Date.now() - time;
    write(element, ".age", `${duration(age)} old`);
    if (element.classList.toggle("stale", age > STALE_AFTER)) stale++;
  }
  const status = trouble ?? describe(stale, cards.size);
  write(document, "#status", status);
  document.querySelector("#status").className = trouble ? "down" : status === "Live" ? "live" : "";
  document.querySelector("#empty").hidden = status !== "Waiting";
}

function describe(stale, total) {
  if (total === 0) return "Waiting";
  if (stale === 0) return "Live";
  return stale === total ? "Stale" : `${stale} of ${total} stale`;
}

// Left to itself, an EventSource gives up for good at an HTTP error such as a proxy's 502, and
// waits for ever on a server that has gone silent.
function connect() {
  const source = new EventSource("/prices");
  let watchdog = setTimeout(reconnect, SILENCE_LIMIT);

  function reconnect() {
    clearTimeout(watchdog);
    source.close();
    trouble = "Reconnecting";
    showFreshness();
    setTimeout(connect, RETRY_AFTER);
  }

  source.addEventListener("error", reconnect);
  source.addEventListener("price", (event) => showPrice(JSON.parse(event.data)));
  source.addEventListener("status", (event) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(reconnect, SILENCE_LIMIT);
    const { connected, pairs } = JSON.parse(event.data);
    trouble = connected ? undefined : "No broker";
    // A server that has just started knows no pairs yet.
    if (pairs.length > 0) keepOnly(pairs);
    showFreshness();
  });
}

connect();
setInterval(showFreshness, 250);
