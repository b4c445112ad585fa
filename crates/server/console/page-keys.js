import { post, remove } from "./api.js";
import { button, field, input, select } from "./controls.js";
import { confirmFirst, openDialog } from "./dialogs.js";
import { h, patch } from "./dom.js";
import { few, itemsOf } from "./format.js";
import { pagedList } from "./live.js";
import { session, signIn } from "./session.js";
import { badge, banner, emptyState, pageHeader, relativeTime, table, twoLines } from "./widgets.js";
import { words } from "./words.js";

/** @param {Visit} visit */
export function keysPage({ signal }) {
  const say = words.keys;
  const list = pagedList({
    signal,
    seconds: 0,
    path: "keys",
    draw: keyTable,
    empty: () => emptyState("keys", say.none),
  });

  /** @param {KeyView} key */
  async function rotate({ id }) {
    /** @type {NewKey} */
    const { key } = await post(`keys/${id}/rotate`);
    showSecret(key);
    // The session ended with the old secret.
    if (id === session.key) await signIn(key);
  }

  /** @param {KeyView} key */
  function actions(key) {
    if (key.revoked_at) return null;
    const name = key.name ?? words.keyNumber(key.id);
    const revoke = () => remove(`keys/${key.id}`).then(list.refresh);
    return [
      button(say.rotate, () => confirmFirst(say.confirmRotate(name), () => rotate(key)), {
        look: "small",
      }),
      button(
        say.revoke,
        () => confirmFirst(say.confirmRevoke(name, key.id === session.key), revoke),
        { look: "small" },
      ),
    ];
  }

  /**
   * @param {KeyView[]} keys
   * @returns {Child}
   */
  function keyTable(keys) {
    return table(
      [
        {
          title: words.name,
          kind: "main",
          cell: ({ id, name }) =>
            twoLines(h("strong", {}, name ?? words.keyNumber(id)), [
              `#${id}`,
              id === session.key && ` · ${say.yours}`,
            ]),
        },
        {
          title: say.access,
          cell: (key) => (key.admin ? words.admin : words.accountsNamed(few(key.accounts ?? []))),
        },
        {
          title: words.state,
          cell: (key) => (key.revoked_at ? badge("plain", say.revoked) : badge("good", say.active)),
        },
        { title: words.created, cell: (key) => relativeTime(key.created_at) },
        { title: words.actions, kind: "actions", cell: actions },
      ],
      keys,
      (key) => key.id,
    );
  }

  const create = button(say.create, () => askForKey(list.restart), {
    icon: "plus",
    look: "primary",
  });
  return [pageHeader(words.pages.keys, say.lead, create), list.element];
}

/** @param {() => unknown} onCreated */
function askForKey(onCreated) {
  const say = words.keys;
  let choices = { name: "", access: "accounts", accounts: "" };
  const content = h("div", { class: "stack" });

  /** @param {Partial<typeof choices>} changes */
  function change(changes) {
    choices = { ...choices, ...changes };
    patch(
      content,
      field(
        words.name,
        input(choices.name, (name) => change({ name }), { placeholder: say.nameExample }),
      ),
      field(
        say.access,
        select(
          [
            ["accounts", say.someAccounts],
            ["admin", words.admin],
          ],
          choices.access,
          (access) => change({ access }),
        ),
      ),
      choices.access === "admin"
        ? banner("warn", say.adminHint)
        : field(
            words.accounts,
            input(choices.accounts, (accounts) => change({ accounts }), {
              required: true,
              placeholder: "1001, 1002",
            }),
            say.accountsHint,
          ),
    );
  }

  async function action() {
    const scope =
      choices.access === "admin" ? { admin: true } : { accounts: itemsOf(choices.accounts) };
    /** @type {NewKey} */
    const { key } = await post("keys", {
      body: { name: choices.name.trim() || undefined, ...scope },
    });
    showSecret(key);
    onCreated();
  }

  change({});
  openDialog({ title: say.create, content, confirm: say.create, action });
}

/** @param {string} secret */
function showSecret(secret) {
  const say = words.keys;
  const box = /** @type {HTMLInputElement} */ (
    h("input", { class: "mono", readonly: true, value: secret, "aria-label": words.signIn.key })
  );
  const outcome = h("small", { role: "status" });
  async function copy() {
    box.select();
    try {
      await navigator.clipboard.writeText(secret);
      patch(outcome, say.copied);
    } catch {
      // Browsers offer the clipboard only over HTTPS and on localhost.
      patch(outcome, say.copyByHand);
    }
  }
  openDialog({
    title: say.secretTitle,
    content: [
      h("p", {}, say.secretText),
      h("div", { class: "secret" }, box, button(say.copy, copy, { icon: "copy" })),
      outcome,
    ],
    confirm: say.done,
  });
}
