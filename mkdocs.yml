site_name: copier-elt
site_description: A Copier template for Airflow 3 + dbt ELT projects
site_dir: build/site

theme:
  font: false # the site asks no other host for anything
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as on GitHub

nav:
  - Home: index.md
  - Learn: [concepts.md, tutorial.md, second-week.md]
  - Choose: [questions.md, passing-data.md, pools.md, alternatives.md]
  - Load: [sources.md, files.md, loading.md, databases.md, changing-sources.md, mongodb.md, apis.md, singer.md, schedules.md]
  - Model: [models.md, team.md, exporting.md]
  - Operate: [operating.md, monitoring.md, recovery.md, erasing.md, troubleshooting.md, updating.md, changelog.md]
  - Deploy:
      - stack.md
      - production.md
      - kubernetes.md
      - existing-airflow.md
      - lakes.md
      - cloud-warehouses.md
      - bigquery.md
      - snowflake.md
      - redshift.md
  - Look up:
      - commands.md
      - package.md
      - settings.md
      - reference-files.md
      - reference-loading.md
      - reference-databases.md
      - reference-schedules.md
      - reference-models.md
  - Contribute: [architecture.md, formats.md, extending.md, testing.md, benchmarks.md]
