with scores as (
    select
        scores.experiment_id,
        scores.comparison_id,
        scores.criterion,
        unnest([outcomes.model_a, outcomes.model_b]) as model,
        unnest([scores.score_a, scores.score_b]) as score,
        unnest([scores.shown_order = 'ab', scores.shown_order = 'ba']) as shown_first
    from {{ source('pairwise', 'judge_scores') }} as scores
    join {{ source('pairwise', 'pair_outcomes') }} as outcomes using (comparison_id)
)

select
    experiment_id,
    model,
    criterion,
    count(distinct comparison_id) as pairs,
    avg(score) as mean_score,
    avg(score) filter (shown_first) as mean_score_shown_first,
    avg(score) filter (not shown_first) as mean_score_shown_second
from scores
group by all
