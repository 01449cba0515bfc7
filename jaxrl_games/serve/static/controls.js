// Draws the controls that the server makes from the reply form. Text is only ever added as text, never as HTML.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// `edit(id, value)` is told of each change. What has the focus, and what is unfolded, stays so.
export function draw(into, controls, draft, edit) {
  const focused = into.contains(document.activeElement) && document.activeElement;
  const unfolded = new Set([...into.querySelectorAll("details[open]")].map((each) => each.title));

  function field(control) {
    const label = spaced(control.label);
    const body = element("div", { className: "body" }, part({ ...control, label: "" }));
    if (!control.folded) return element("div", { className: "field" }, element("b", {}, label), body);
    const folded = { className: "field", title: label, open: unfolded.has(label) };
    return element("details", folded, element("summary", {}, label), body);
  }

  function part(control) {
    const label = control.label ? [element("span", {}, spaced(control.label))] : [];
    if (control.parts) {
      return element("div", { className: control.rows ? "rows" : "line" }, ...label, ...control.parts.map(part));
    }
    const widget = input(control);
    Object.assign(widget, { name: control.id, ariaLabel: spaced(control.id) });
    const after = "checked" in control && !control.checked ? [element("span", {}, "add")] : [];
    return element("label", { className: "text" in control ? "wide" : "" }, ...label, widget, ...after);
  }

  function input({ id, options, pick, checked, text, most, mentions }) {
    if (options) {
      const items = options.map(([value, name]) => new Option(name, value, false, value === pick));
      const onchange = ({ target }) => edit(id, Number(target.value));
      return element("select", { onchange, disabled: options.length === 1 }, ...items);
    }
    if (text === undefined) {
      return element("input", { type: "checkbox", checked, onchange: ({ target }) => edit(id, Number(target.checked)) });
    }
    return element("input", {
      value: draft[id] ?? text,
      maxLength: 2000,
      placeholder: `up to ${most} words`,
      title: mentions.length ? `The rules look for: ${mentions.join(", ")}` : "",
      oninput: ({ target }) => (draft[id] = target.value),
      onchange: ({ target }) => edit(id, target.value, false),
    });
  }

  into.replaceChildren(...controls.map(field));
  if (focused?.name) into.elements.namedItem(focused.name)?.focus();
}

export function spaced(name) {
  return name.replaceAll(/[_.]/g, " ").replace("?", "");
}
