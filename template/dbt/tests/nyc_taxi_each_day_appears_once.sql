select
    service,
    pickup_date
from {{ ref('daily_trips') }}
group by service, pickup_date
having count(*) > 1
