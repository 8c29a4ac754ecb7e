select
    days.surface,
    days.model,
    days.version,
    days.day,
    days.sampled,
    days.pairs,
    days.flagged,
    days.flagged / nullif(days.pairs, 0) as flagged_share,
    days.escalated,
    days.unreadable,
    days.unanswered,
    days.capped,
    days.spent_usd,
    checks.surface is not null as is_current,
    checks.max_flagged_share,
    checks.alarm and days.day >= cast(timezone('UTC', checks.alarm_at) as date) as alarm
from {{ source('shadow', 'shadow_days') }} as days
left join {{ source('shadow', 'shadow_checks') }} as checks using (surface, model, version)
