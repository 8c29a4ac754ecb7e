import re
import signal

import pytest

from flash_eval_pipeline_tests.review.tools import labels_of, press, review_command
from flash_eval_pipeline_tests.support.awkward import awkward_project
from flash_eval_pipeline_tests.support.browser import open_tab

pytestmark = pytest.mark.slow


def type_in(page, text):
    page.wait_for_selector("textarea:focus")
    page.keyboard.type(text)
    press(page, "Control+Enter")


def story(page):
    return int(re.match(r"Story (\d+)", page.inner_text(".input"))[1])


def test_a_set_is_labelled_blind_from_the_keyboard_and_resumes(tmp_path):
    project = awkward_project(tmp_path)
    texts = [sample.input_text for sample in labels_of(project, "entities").samples]
    assert all(any(mark in text for text in texts) for mark in ("<script>", "|---|", "=HYPERLINK"))
    with open_tab(record=True) as tab:
        page = tab.page
        with review_command(project) as (_, url):
            page.goto(url)
            page.wait_for_selector("a:focus")
            press(page, "Enter")
            for text in texts[:4]:
                assert page.text_content(".input") == text
                type_in(page, f"ACME\nsecretentity{story(page):03}")
        # That process was killed outright.
        with review_command(project) as (process, url):
            page.goto(url)
            page.get_by_role("link", name="Continue").click()
            for number, text in enumerate(texts[4:9], 5):
                assert (page.inner_text("h1"), page.text_content(".input")) == (f"Sample {number} of 10", text)
                type_in(page, f"Acme; secretentity{story(page):03}" if number < 9 else "Acme, <i>Other</i>")
            assert "This is the last one" in page.inner_text("main")
            assert sum("Story " in body for body in tab.received) == 11
            assert not any("secret" in body for body in tab.received)

            page.get_by_role("button", name="There are none").click()
            page.wait_for_selector("text=2 disagreements")
            assert page.inner_text("h1") == "The labels agree with 8 of 10 stored answers"
            assert page.locator(".extra").all_inner_texts() == ["+ <i>Other</i>"]
            assert any("secretentity" in body for body in tab.received)
            page.keyboard.press("w")
            type_in(page, "They cluster on <b>names</b>.")
            page.wait_for_selector("text=Saved")

            page.keyboard.press("Escape")
            press(page, "n")
            for key in ("2", "ArrowLeft"):
                press(page, key)
            assert page.inner_text("[aria-pressed=true]").endswith("negative")
            page.set_viewport_size({"width": 375, "height": 700})
            for _ in range(9):
                press(page, "1")
                assert not tab.overflows()
            assert not any("secretreason" in body for body in tab.received)
            press(page, "1")
            page.get_by_role("button", name="Finish").click()
            assert process.wait(120) == 0
    entities, sentiment = project.cli("review", "--json").json["operations"]
    assert (entities["standing"], entities["note"]) == ("ordinary_variance", "They cluster on <b>names</b>.")
    assert (sentiment["agreement"], sentiment["reviewers"], sentiment["after_results"]) == (1.0, ["Ada"], False)


def test_corrected_tags_reach_the_records_on_ctrl_c(tmp_path):
    project = awkward_project(tmp_path)
    before = project.cli("run", "--json").json
    with open_tab() as tab, review_command(project) as (process, url):
        tab.page.goto(f"{url}tags/entities")
        card = tab.page.locator("article:has(form)").first
        card.get_by_label("missed_entity").uncheck()
        card.get_by_label("alias_mismatch").check()
        card.get_by_role("button", name="Save tags").click()
        tab.page.wait_for_selector("text=Corrected by Ada")
        process.send_signal(signal.SIGINT)  # before, while or after the records are written again
        assert process.wait(120) == 0
    wanted = "corrected by Ada; by rule: extra_entity, missed_entity"
    assert f"alias_mismatch, extra_entity ({wanted})" in project.read(before["results"][0]["record"])
    assert wanted in project.read(before["report_html"])


def test_a_finished_operation_reaches_its_record_while_the_page_is_still_served(tmp_path):
    project = awkward_project(tmp_path)
    record = project.cli("run", "--json").json["results"][1]["record"]
    with open_tab() as tab, review_command(project) as (process, url):
        tab.page.goto(f"{url}labels/sentiment")
        for _ in range(10):
            press(tab.page, "1")
        assert "Updated the records" in process.stderr.readline()
        assert "The baseline is trustworthy" in project.read(record)
