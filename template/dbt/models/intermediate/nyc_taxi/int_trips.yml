models:
  - name: int_trips
    description: The trips of both services, each with the reason to reject it, if it has one.
    columns:
      - name: file_month
        description: The month of the file that the trip came in.
      - name: reason
        description: Null for a trip that counts.

unit_tests:
  - name: trips_are_rejected_with_their_reason
    model: int_trips
    given:
      - input: ref('stg_yellow_trips')
        format: sql
        rows: |
          select date '2023-01-01' as file_month, timestamp '2023-01-31 23:59:59' as picked_up_at, 0 as fare
          union all select date '2023-01-01', timestamp '2023-02-01 00:00:00', 1
          union all select date '2023-01-01', timestamp '2008-01-15 12:00:00', 2
      - input: ref('stg_green_trips')
        format: sql
        rows: |
          select date '2023-01-01' as file_month, timestamp '2023-01-01 00:00:00' as picked_up_at, -3 as fare
          union all select date '2023-01-01', null, 4
    expect:
      rows:
        - { service: yellow, fare: 0, reason: null }
        - { service: yellow, fare: 1, reason: outside the month }
        - { service: yellow, fare: 2, reason: outside the month }
        - { service: green, fare: -3, reason: negative fare }
        - { service: green, fare: 4, reason: no pickup time }
