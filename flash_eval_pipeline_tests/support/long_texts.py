"""A pair that is hard to show: ten turns, Arabic, and long answers in Markdown."""

from flash_eval_pipeline_tests.support.experiments import DEAR_WINS, recorded_project

QUESTION = "كم أنفقت هذا الشهر؟"
MARKDOWN = """## Your month

| Where | Spent |
|---|--:|
| Groceries | **$412** |

```python
total = sum(each.amount for each in statement if each.month == current_month and not each.is_refund)
```

أنفقت ٤١٢ دولارًا على البقالة.

![chart](https://example.test/chart.png) [more](javascript:alert(1)) <script>alert(2)</script>

"""


def long_experiment(folder):
    project = recorded_project(folder, [DEAR_WINS])
    earlier = [{"role": ("assistant", "user")[n % 2], "content": f"Turn {n}. " + "Some talk. " * 40} for n in range(9)]
    project.write_rows(
        "ambient.jsonl", [{"input_id": "i00", "messages": [*earlier, {"role": "user", "content": QUESTION}]}]
    )
    for key, times in {"cheap": 300, "dear": 400}.items():
        answer = MARKDOWN + "That is a lot. " * times + "\n\nThe last word."
        project.write_rows(f"{key}.jsonl", [{"input_id": "i00", "output": answer}])
    return project


def is_in_sight(text):
    """Whether no fold cuts it off."""
    return text.evaluate(
        """(node) => {
          const [own, fold] = [node, node.closest("[data-fold]") ?? node].map((each) => each.getBoundingClientRect());
          return own.top >= fold.top - 1 && own.bottom <= fold.bottom + 1;
        }"""
    )


def assert_shown_whole(tab, pair):
    turns, answer = pair.locator(".turn"), pair.locator(".prose:has(table)").first
    assert turns.locator("h4").all_inner_texts() == ["assistant", "user"] * 5
    assert (is_in_sight(turns.last), is_in_sight(turns.first)) == (True, False)
    unfold = pair.get_by_role("button", name="Show all")
    unfold.first.click()
    while unfold.count():
        unfold.first.click()
    assert is_in_sight(turns.first) and is_in_sight(answer.get_by_text("The last word."))

    assert (answer.locator("h5").inner_text(), answer.locator("td strong").inner_text()) == ("Your month", "$412")
    assert answer.locator("pre").inner_text().startswith("total")
    assert pair.locator("img, script, a[href^=javascript]").count() == 0
    assert "<script>alert(2)</script>" in answer.inner_text()

    texts = pair.get_by_text(QUESTION), answer.get_by_text("أنفقت"), answer.get_by_text("The last word.")
    assert [each.evaluate("(node) => getComputedStyle(node).direction") for each in texts] == ["rtl", "rtl", "ltr"]
    assert not tab.overflows()
