"use strict";
// Whatever a game or a model wrote is set as text, and a picture is shown as an image, where nothing can run.

const figure = (value) => String(Number(value.toFixed(3)));

function spelt(value) {
  if (typeof value === "number") return figure(value);
  if (value === null || typeof value !== "object") return String(value);
  if (Array.isArray(value)) return value.map(spelt).join(", ") || "none";
  const given = Object.entries(value).filter(([, each]) => each !== null);
  const part = (each) => (typeof each === "object" ? `(${spelt(each)})` : spelt(each));
  return given.map(([name, each]) => `${name} ${part(each)}`).join(", ") || "nothing";
}

function attach(stepper) {
  const find = (selector) => stepper.querySelector(selector);
  const samples = JSON.parse(find("script").textContent);
  const [games, slider, image] = ["select", "input", "img"].map(find);

  function fill(name, value) {
    find(`.${name}`).hidden = value === undefined;
    find(`.${name} pre`).textContent = value === undefined ? "" : spelt(value);
  }

  function show(index) {
    const frames = samples.games[games.selectedIndex].frames;
    slider.max = frames.length - 1;
    slider.value = index;
    const at = slider.valueAsNumber;
    const frame = frames[at] ?? {};
    const turns = frames.filter((each) => "reply" in each || "action" in each).length;
    const seat = "seat" in frame ? `, seat ${frame.seat}` : "";
    find("output").textContent = at < turns ? `${at + 1} of ${turns}${seat}` : "The end";
    find(".back").disabled = at === 0;
    find(".next").disabled = at >= frames.length - 1;
    image.hidden = !frame.picture?.length;
    if (!image.hidden) {
      const lines = frame.picture.map((piece) => samples.pieces[piece]);
      image.src = "data:image/svg+xml;charset=utf-8," + encodeURIComponent(lines.join("\n"));
    }
    for (const name of ["prompt", "reply", "action", "reward"]) fill(name, frame[name]);
  }

  const move = (by) => show(slider.valueAsNumber + by);
  for (const game of samples.games) games.add(new Option(game.title));
  games.addEventListener("change", () => show(0));
  slider.addEventListener("input", () => move(0));
  find(".back").addEventListener("click", () => move(-1));
  find(".next").addEventListener("click", () => move(1));
  stepper.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && event.target !== slider && event.target !== games) move(by);
  });
  fill("system_prompt", samples.system_prompt || undefined);
  show(0);
}

document.querySelectorAll(".stepper").forEach(attach);
