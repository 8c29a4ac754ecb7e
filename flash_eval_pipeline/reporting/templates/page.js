"use strict";

// A filterable list. Inside [data-list], each [data-item] holds JSON: a filter's name to its value or values.
// Controls: select[data-filter=NAME], input[data-search], [data-count] and button[data-more].
for (const list of document.querySelectorAll("[data-list]")) {
  const PAGE = 20;
  const items = [...list.querySelectorAll("[data-item]")].map((node) => ({ node, facts: JSON.parse(node.dataset.item) }));
  const filters = [...list.querySelectorAll("[data-filter]")];
  const [search, count, more] = ["search", "count", "more"].map((name) => list.querySelector(`[data-${name}]`));
  let most = PAGE;

  const fits = (item, words) =>
    filters.every(({ value, dataset }) => !value || [item.facts[dataset.filter]].flat().includes(value)) &&
    (!words || (item.text ??= item.node.textContent.toLowerCase()).includes(words));

  const show = (howMany) => {
    most = howMany;
    const words = search?.value.trim().toLowerCase();
    let found = 0;
    for (const item of items) item.node.hidden = !(fits(item, words) && ++found <= most);
    if (count) count.textContent = found ? `Showing ${Math.min(found, most)} of ${found}` : "Nothing matches";
    if (more) more.hidden = found <= most;
  };

  list.addEventListener("input", () => show(PAGE));
  more?.addEventListener("click", () => show(most + 5 * PAGE));
  show(PAGE);
}

// Keys. [data-key="1"] is clicked by that key. While typing, Ctrl+Enter sends the form and Escape leaves the field.
document.addEventListener("keydown", (event) => {
  if (event.repeat || event.isComposing) return;
  const field = event.target.closest("textarea, select, input:not([type=checkbox], [type=radio])");
  const command = event.ctrlKey || event.metaKey;
  if (field && event.key === "Enter" && command) {
    field.form?.requestSubmit();
  } else if (field && event.key === "Escape") {
    field.blur();
  } else if (!field && !command && !event.altKey) {
    const pressed = event.key.toLowerCase();
    const target = [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key.toLowerCase() === pressed);
    if (target) event.preventDefault();
    target?.click();
  }
});
