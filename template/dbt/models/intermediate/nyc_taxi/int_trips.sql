with trips as (
    select
        'yellow' as service,
        *
    from {{ ref('stg_yellow_trips') }}
    union all
    select
        'green' as service,
        *
    from {{ ref('stg_green_trips') }}
),

dated as (
    select
        *,
        cast(_partition || '-01' as timestamp) as file_month
    from trips
),

judged as (
    select
        *,
        case
            when picked_up_at is null then 'no pickup time'
            when date_trunc('month', picked_up_at) <> file_month then 'outside the month'
            when fare < 0 then 'negative fare'
        end as reason
    from dated
)

select * from judged
