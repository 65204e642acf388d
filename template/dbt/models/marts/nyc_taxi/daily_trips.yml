models:
  - name: daily_trips
    description: One row for each service and day, from the trips that were not rejected.
    columns:
      - name: service
        description: Yellow or green cabs.
        data_tests:
          - accepted_values:
              arguments:
                values: [yellow, green]
      - name: pickup_date
        description: In New York's time.
        data_tests: [not_null]
      - name: trips
        description: How many trips began that day.
      - name: revenue
        description: What their passengers paid, in dollars.

unit_tests:
  - name: days_sum_only_the_trips_that_count
    model: daily_trips
    overrides:
      macros:
        is_incremental: false
    given:
      - input: ref('int_trips')
        format: sql
        rows: |
          select *, '2023-01' as {{ '_elt' if target.type == 'bigquery' else '' }}_partition, 1 as _loaded_at from (
              select 'green' as service, timestamp '2023-01-05 00:00:00' as picked_up_at, 10.25 as total, null as reason
              union all select 'green', timestamp '2023-01-05 23:59:59', 4.5, null
              union all select 'green', timestamp '2023-01-05 12:00:00', -9, 'negative fare'
              union all select 'yellow', timestamp '2023-01-05 12:00:00', 7.25, null
          ) as given
    expect:
      format: sql
      rows: |
        select *, '2023-01' as {{ '_elt' if target.type == 'bigquery' else '' }}_partition, 1 as _loaded_at from (
            select 'green' as service, date '2023-01-05' as pickup_date, 2 as trips, 14.75 as revenue
            union all select 'yellow', date '2023-01-05', 1, 7.25
        ) as expected
