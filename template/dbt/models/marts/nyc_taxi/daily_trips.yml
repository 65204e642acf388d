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
        rows:
          - { service: green, picked_up_at: "2023-01-05 00:00:00", total: 10.25 }
          - { service: green, picked_up_at: "2023-01-05 23:59:59", total: 4.5 }
          - { service: green, picked_up_at: "2023-01-05 12:00:00", total: -9, reason: negative fare }
          - { service: yellow, picked_up_at: "2023-01-05 12:00:00", total: 7.25 }
    expect:
      rows:
        - { service: green, pickup_date: 2023-01-05, trips: 2, revenue: 14.75 }
        - { service: yellow, pickup_date: 2023-01-05, trips: 1, revenue: 7.25 }
