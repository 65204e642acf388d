with source as (
    {{ select_or_null(source('nyc_taxi', 'zones'), ['locationid', 'borough', 'zone']) }}
),

renamed as (
    select
        cast(locationid as integer) as zone_id,
        cast(borough as text) as borough,
        cast(zone as text) as zone_name
    from source
)

select * from renamed
