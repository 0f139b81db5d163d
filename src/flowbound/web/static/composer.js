// The composer of a space: completes `@` mentions, sends on Enter, and keeps the newest message in view.

const field = document.querySelector("#composer textarea");
const list = document.querySelector("#suggestions");
const HALF_TYPED = /(?<![\p{L}\p{M}\p{N}_])@([\p{L}\p{M}\p{N}_-]{0,64})$/u;

const typed = () => HALF_TYPED.exec(field.value.slice(0, field.selectionStart))?.[1];
const chosen = () => list.querySelector("[aria-selected=true]");

function choose(option) {
  for (const each of list.children) each.ariaSelected = each === option;
  field.setAttribute("aria-activedescendant", option?.id ?? "");
}

function show(candidates) {
  const options = candidates.map(({ name, is_agent }, number) => {
    const option = Object.assign(document.createElement("li"), { id: `mention-${number}`, role: "option" });
    option.textContent = name;
    option.dataset.kind = is_agent ? "agent" : "member";
    return option;
  });
  list.replaceChildren(...options);
  list.hidden = !options.length;
  choose(options[0]);
}

function accept(option) {
  const start = typed();
  if (start !== undefined) {
    field.setRangeText(`${option.textContent} `, field.selectionStart - start.length, field.selectionStart, "end");
  }
  show([]);
}

// The server matches names, so that completion and dispatch agree on letter case in every script.
field.addEventListener("input", async () => {
  const start = typed();
  if (start === undefined) return show([]);
  const response = await fetch(`/api/mentions?${new URLSearchParams({ typed: start })}`);
  const candidates = response.ok ? await response.json() : [];
  if (typed() === start) show(candidates);
});

field.addEventListener("keydown", (event) => {
  const onList = {
    ArrowDown: () => choose(chosen().nextElementSibling ?? list.firstElementChild),
    ArrowUp: () => choose(chosen().previousElementSibling ?? list.lastElementChild),
    Enter: () => accept(chosen()),
    Tab: () => accept(chosen()),
    Escape: () => show([]),
  };
  const action = (list.hidden ? { Enter: () => field.form.requestSubmit() } : onList)[event.key];
  if (!action || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  action();
});

field.addEventListener("blur", () => show([]));
list.addEventListener("mousedown", (event) => {
  event.preventDefault();
  if (event.target.role === "option") accept(event.target);
});

let height = 0;
function follow() {
  const wasAtEnd = scrollY + innerHeight >= height - 120;
  if (wasAtEnd && !location.hash && height !== document.body.scrollHeight) scrollTo(0, document.body.scrollHeight);
  height = document.body.scrollHeight;
}
document.querySelector("main").addEventListener("refreshed", follow);
follow();
