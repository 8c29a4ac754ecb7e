with counted as (
    select
        comparisons.experiment_id,
        comparisons.surface,
        comparisons.model_a,
        comparisons.model_b,
        comparisons.created_at,
        count(*) as pairs,
        count(*) filter (outcomes.outcome = 'judged') as judged,
        count(*) filter (outcomes.outcome = 'judge_failure') as judge_failures,
        count(*) filter (outcomes.outcome = 'awaiting_judge') as awaiting_judge,
        count(*) filter (outcomes.outcome = 'no_answer') as no_answer,
        count(*) filter (comparisons.judge_preferred = 'a') as wins_a,
        count(*) filter (comparisons.judge_preferred = 'b') as wins_b,
        count(*) filter (comparisons.judge_preferred = 'tie') as ties,
        count(*) filter (outcomes.order_flip) as order_flips,
        avg(comparisons.judge_score_a) as mean_score_a,
        avg(comparisons.judge_score_b) as mean_score_b,
        count(comparisons.human_preferred) as rated,
        avg((comparisons.human_preferred = comparisons.judge_preferred)::int) as judge_agreement
    from {{ source('pairwise', 'eval_comparisons') }} as comparisons
    left join {{ source('pairwise', 'pair_outcomes') }} as outcomes on outcomes.comparison_id = comparisons.id
    group by all
)

select counted.*, (wins_b + ties / 2) / nullif(judged, 0) as win_rate_b
from counted
