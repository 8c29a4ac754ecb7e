from flash_eval_pipeline_tests.support.project import Project

AWKWARD = [
    '<script>alert("input")</script><img src="x.png" onerror="alert(1)"></textarea></div>',
    "| rate | move |\n|---|---|\n| 5% | **up** |",
    '=HYPERLINK("x","y")+SUM(A1:A9)',
    "{{ 7 * 7 }} &amp; café 日本 " + "unbroken" * 40,
]
MARKUP_ITEM = "<b onmouseover=alert(2)>Bold</b>"


def awkward_project(folder, samples=60):
    """Entities and sentiment on texts full of markup. Each stored answer holds a word found nowhere else.

    `cheap` misses an entity and adds one on s000 to s011, and flips the sentiment of s000 and s001.
    It refuses s012's entities and has no answer for s013's.
    """
    project, golden, answers = Project(folder), [], []
    usage = {"input_tokens": 100, "output_tokens": 10}
    for n in range(samples):
        sample = {"input_id": f"s{n:03}", **usage}
        entities = ["Acme", f"secretentity{n:03}"]
        stored = {"entities": entities, "sentiment": {"label": "positive", "why": f"secretreason{n:03}"}}
        given = {
            "entities": ["Acme", MARKUP_ITEM] if n < 12 else "I cannot help." if n == 12 else entities,
            "sentiment": "negative" if n < 2 else "positive",
        }
        for operation in stored:
            text = f"Story {n} about Acme. {AWKWARD[n % len(AWKWARD)]}"
            row = sample | {"operation": operation}
            golden.append(row | {"input_text": text, "haiku_output": stored[operation], "latency_ms": 900 + 7 * n})
            if (operation, n) != ("entities", 13):
                answers.append(row | {"output": given[operation], "latency_ms": 500 + 5 * n})
    project.write_rows("golden.jsonl", golden)
    project.write_rows("cheap.jsonl", answers)
    project.configure(
        baseline="dear",
        challengers=["cheap"],
        baseline_reruns=0,
        models={
            "dear": {"provider": "openai", "model": "dear-model", "price": {"input": 2, "output": 10}},
            "cheap": {"provider": "recorded", "path": "cheap.jsonl", "price": {"input": 1, "output": 5}},
        },
        source={"path": "golden.jsonl", "sample_size": "all", "fields": {key: key for key in ("latency_ms", *usage)}},
        operations={
            "entities": {"scorer": "entities", "daily_volume": 1000},
            "sentiment": {"scorer": "label", "daily_volume": 1000},
        },
    )
    return project
