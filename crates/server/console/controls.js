// Buttons and the parts of forms.

import { messageOf } from "./api.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { toast } from "./toast.js";

/** @import { IconName } from "./icons.js" */
/** @import { Props } from "./dom.js" */
/** @typedef {"primary" | "small" | "bare" | "link"} Look */

/** @param {Event} event */
const inputOf = (event) => /** @type {HTMLInputElement} */ (event.currentTarget);

/**
 * Runs `work` unless the button's last is still going. Disabling it instead would drop its focus.
 * @param {HTMLElement} pressed
 * @param {() => unknown} work
 * @param {(message: string) => void} onFailure
 */
export async function whileBusy(pressed, work, onFailure) {
  if (pressed.hasAttribute("aria-busy")) return;
  pressed.setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    if (!(error instanceof DOMException && error.name === "AbortError"))
      onFailure(messageOf(error));
  } finally {
    pressed.removeAttribute("aria-busy");
  }
}

/**
 * @param {string} label A `bare` button shows only its icon.
 * @param {() => unknown} action Its failure becomes a toast.
 * @param {{icon?: IconName, look?: Look, disabled?: boolean}} [options]
 */
export function button(label, action, { icon: picture, look, disabled } = {}) {
  /** @param {Event} event */
  const onclick = (event) => whileBusy(inputOf(event), action, (why) => toast(why, "bad"));
  const name = look === "bare" && label;
  return h(
    "button",
    {
      type: "button",
      class: `button ${look ?? ""}`,
      "aria-label": name,
      title: name,
      disabled,
      onclick,
    },
    picture && icon(picture),
    !name && label,
  );
}

/**
 * @param {string} label
 * @param {IconName} picture
 * @param {string} href
 * @param {Props} [props]
 */
export function iconLink(label, picture, href, props) {
  return h(
    "a",
    { class: "button bare", href, "aria-label": label, title: label, ...props },
    icon(picture),
  );
}

/**
 * @param {string} label
 * @param {Child} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h(
    "label",
    { class: "field", key: label },
    h("span", {}, label),
    control,
    hint && h("small", {}, hint),
  );
}

/**
 * @param {string} value
 * @param {(value: string) => void} onChange
 * @param {Props} [props]
 */
export function input(value, onChange, props) {
  /** @param {Event} event */
  const oninput = (event) => onChange(inputOf(event).value);
  return h("input", { type: "text", autocomplete: "off", ...props, value, oninput });
}

/**
 * @param {[value: string, label: string][]} options
 * @param {string} value
 * @param {(value: string) => void} onChange
 * @param {Props} [props]
 */
export function select(options, value, onChange, props) {
  /** @param {Event} event */
  const onchange = (event) => onChange(inputOf(event).value);
  return h(
    "select",
    { ...props, value, onchange },
    options.map(([value, label]) => h("option", { key: value, value }, label)),
  );
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {(checked: boolean) => void} onChange
 * @param {"check" | "chip"} [look]
 */
export function checkbox(label, checked, onChange, look = "check") {
  /** @param {Event} event */
  const onchange = (event) => onChange(inputOf(event).checked);
  return h(
    "label",
    { class: look, key: label },
    h("input", { type: "checkbox", checked, onchange }),
    label,
  );
}

/**
 * A row of buttons of which one is down. It keeps track of that itself.
 * @template {string} Value
 * @param {string} name
 * @param {{value: Value, label: string, picture?: Child}[]} options
 * @param {Value} chosen
 * @param {(value: Value) => void} onChoose
 */
export function segmented(name, options, chosen, onChoose) {
  const buttons = options.map(({ value, label, picture }) => {
    /** @param {Event} event */
    function onclick(event) {
      const pressed = inputOf(event);
      for (const each of pressed.parentElement?.children ?? []) {
        each.setAttribute("aria-pressed", String(each === pressed));
      }
      onChoose(value);
    }
    const title = picture && label;
    return h(
      "button",
      {
        type: "button",
        "aria-pressed": String(value === chosen),
        "aria-label": title,
        title,
        onclick,
      },
      picture ?? label,
    );
  });
  return h("div", { class: "segmented", role: "group", "aria-label": name }, buttons);
}
