name: pipelines
profile: warehouse

flags:
  send_anonymous_usage_stats: false

models:
  pipelines:
    +materialized: view
    +schema: staging
    marts:
      +materialized: table
      +schema: marts
