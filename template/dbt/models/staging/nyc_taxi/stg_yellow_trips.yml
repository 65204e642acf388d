models:
  - name: stg_yellow_trips
    description: One row for each yellow cab trip, with the same names and types in every month.
    columns:
      - name: congestion_fee
        description: Manhattan's toll. The files have it from 2025-01 on.
      - name: total
        description: What the passenger paid, in dollars, without cash tips.
