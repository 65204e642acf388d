with source as (
    {{ select_or_null(source('nyc_taxi', 'green_trips'), [
        'lpep_pickup_datetime', 'lpep_dropoff_datetime', 'pulocationid', 'passenger_count',
        'fare_amount', 'cbd_congestion_fee', 'total_amount', '_partition', '_loaded_at'
    ]) }}
),

renamed as (
    select
        cast(lpep_pickup_datetime as timestamp) as picked_up_at,
        cast(lpep_dropoff_datetime as timestamp) as dropped_off_at,
        cast(pulocationid as integer) as pickup_zone_id,
        cast(passenger_count as integer) as passengers,
        cast(fare_amount as numeric(18, 2)) as fare,
        cast(cbd_congestion_fee as numeric(18, 2)) as congestion_fee,
        cast(total_amount as numeric(18, 2)) as total,
        cast(_partition as text) as _partition,
        cast(_loaded_at as timestamptz) as _loaded_at
    from source
)

select * from renamed
