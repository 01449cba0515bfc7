// Plays one seat over a WebSocket. The server knows the game; this knows only positions and controls.

import { draw, element, spaced } from "./controls.js";

const $ = (id) => document.getElementById(id);
const signed = new Intl.NumberFormat("en", { maximumFractionDigits: 2, signDisplay: "exceptZero" }).format;
const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 3 }).format;
const waiting = []; // for answers, which come in the order of the questions
let socket, opened, draft, turns;

function connect() {
  socket = new WebSocket(new URL("page/ws", location.href).href.replace(/^http/, "ws"));
  opened = new Promise((resolve) => (socket.onopen = resolve));
  socket.onmessage = ({ data }) => {
    const answer = JSON.parse(data);
    if (answer.type === "error") fail(answer.data.message);
    waiting.shift()?.(answer.data.observation);
  };
  socket.onclose = () => {
    if ($("error").hidden) fail("The connection is lost, and the game with it. New game tries again.");
    $("move").hidden = true;
    for (const resolve of waiting.splice(0)) resolve();
  };
}

function fail(message) {
  Object.assign($("error"), { textContent: message, hidden: false });
}

// The server's view, or nothing after an error.
async function ask(type, data) {
  const message = JSON.stringify({ type, data });
  $("error").hidden = true;
  document.body.ariaBusy = true;
  opened.then(() => socket.send(message));
  const view = await new Promise((resolve) => waiting.push(resolve));
  document.body.ariaBusy = waiting.length > 0;
  return view;
}

// Asks for a new position. Nothing can be changed meanwhile, since it would be meant for the old one.
async function advance(type, data) {
  const locked = [$("controls"), $("play"), $("deal").lastElementChild];
  for (const each of locked) each.disabled = true;
  const view = await ask(type, data);
  for (const each of locked) each.disabled = false;
  return view;
}

async function edit(id, value, redraw = true) {
  draft[id] = value;
  const view = await ask("step", { draft });
  if (!view) return;
  $("reply").textContent = view.reply;
  if (redraw) draw($("controls"), view.controls, draft, edit);
}

function show({ position, controls, reply }) {
  const { game, seat, opponents, failures, picture, earned, outcome, done } = position;
  draft = {};
  document.title = $("game").textContent = game;
  $("table").textContent = `You have seat ${seat}. The others: ${opponents}${failures && `; ${failures}`}`;
  // As an image, an SVG can run no script and fetch nothing.
  Object.assign($("picture"), { src: `data:image/svg+xml,${encodeURIComponent(picture)}`, hidden: !picture });
  Object.assign($("prompt"), { textContent: position.prompt, hidden: done && !!picture });
  $("rules").textContent = position.system_prompt;
  $("status").textContent = `${done ? "Game over" : `Your move ${turns + 1}`} · reward ${signed(earned)}`;
  const result = ([name, value]) => [element("dt", {}, spaced(name)), element("dd", {}, plain(value))];
  $("outcome").replaceChildren(...Object.entries(outcome).flatMap(result));
  $("reply").textContent = reply;
  $("move").hidden = done;
  draw($("controls"), controls, draft, edit);
}

async function deal(event) {
  event?.preventDefault();
  if (socket?.readyState !== WebSocket.OPEN) connect();
  const view = await advance("reset", $("seed").value ? { seed: Number($("seed").value) } : {});
  if (!view) return;
  turns = 0;
  $("history").replaceChildren();
  show(view);
}

async function play(event) {
  event.preventDefault();
  const view = await advance("step", { draft, send: true });
  if (!view) return;
  const [prompt, reply] = [$("prompt").textContent, $("reply").textContent];
  const summary = element("summary", {}, element("b", {}, `reward ${signed(view.position.reward)} `), reply);
  const past = element("details", {}, summary, element("pre", {}, `${prompt}\n\n${reply}`));
  turns += 1;
  $("history").prepend(element("li", { value: turns }, past));
  show(view);
}

$("deal").onsubmit = deal;
$("move").onsubmit = play;
deal();
