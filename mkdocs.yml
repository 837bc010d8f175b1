site_name: jobcast
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # It would come from another site.
extra_css: [site.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Install: index.md
  - Your jobs in the queue:
      - When will my job start?: first-wait.md
      - On Slurm: slurm.md
      - On PBS: pbs.md
  - A slow run:
      - Why is my run slow?: first-run.md
      - Explaining a run: explain.md
      - Watching a running job: watch.md
      - Spark: spark.md
      - Dask: dask.md
      - Training jobs: training.md
  - The service:
      - Forecasts for a centre: first-service.md
      - Running the service: service.md
      - Pages and API: api.md
      - Karnak's clients: karnak-clients.md
  - Reference:
      - Python, options and routes: reference.md
      - File formats: formats.md
      - Large inputs and many cores: scale.md
  - How it works, and how well:
      - Waits: waits.md
      - Wait results: wait-results.md
      - Stragglers: stragglers.md
      - Straggler results: straggler-results.md
      - Agatha and other baselines: agatha.md
  - Working on it:
      - Architecture: architecture.md
      - Contributing: contributing.md
