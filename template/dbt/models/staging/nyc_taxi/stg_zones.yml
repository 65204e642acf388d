models:
  - name: stg_zones
    description: One row for each taxi zone. `NA` and `N/A` are the TLC's own values, not nulls.
    columns:
      - name: zone_id
        data_tests: [not_null, unique]
