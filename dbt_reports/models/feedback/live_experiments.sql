select
    experiment_id,
    weights,
    first_day,
    last_day,
    control,
    arm,
    control_users,
    arm_users,
    split_p,
    metric,
    control_value,
    arm_value,
    difference,
    low,
    high,
    case when low > 0 then 'higher' when high < 0 then 'lower' when low is not null then 'unclear' end as direction
from {{ source('live', 'experiment_effects') }}
