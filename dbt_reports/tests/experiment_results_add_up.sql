{{ config(severity='warn', meta={'dagster': {'ref': {'name': 'experiment_results'}}}) }}

-- Every pair has one outcome, and every judged pair one verdict.
-- Only a warning: the two tables are written one after the other, and an experiment may be running.
select experiment_id, model_a, model_b
from {{ ref('experiment_results') }}
where
    pairs != judged + judge_failures + awaiting_judge + no_answer
    or judged != wins_a + wins_b + ties
    or order_flips > ties
