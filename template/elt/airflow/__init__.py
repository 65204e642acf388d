"""All that knows of Airflow's DAGs: it makes tasks of the pipeline's steps, and adds pools, policies and a plugin."""
