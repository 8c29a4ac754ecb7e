{{ config(meta={'dagster': {'ref': {'name': 'shadow_history'}}}) }}

with totals as (
    select surface, model, sum(pairs) as pairs, sum(flagged) as flagged
    from {{ ref('shadow_history') }}
    where is_current
    group by all
)

select surface, model
from {{ source('shadow', 'shadow_checks') }} as checks
left join totals using (surface, model)
where checks.pairs != coalesce(totals.pairs, 0) or checks.flagged != coalesce(totals.flagged, 0)
