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
  - Start: index.md
  - On a Slurm cluster: slurm.md
  - On a PBS cluster: pbs.md
  - Running the service:
      - Setting up and operating: service.md
      - Pages, API and security: api.md
      - Moving from Karnak: karnak-clients.md
  - Shortening a long tail:
      - Explaining a finished run: explain.md
      - Watching a running job: watch.md
      - Spark: spark.md
      - Dask: dask.md
      - Training jobs: training.md
  - How it works:
      - Waits: waits.md
      - Stragglers: stragglers.md
      - Agatha and its experiments: agatha.md
  - Results:
      - Waits: wait-results.md
      - Stragglers: straggler-results.md
      - Scale: scale.md
  - Reference:
      - Formats: formats.md
      - What is public: reference.md
  - Working on it:
      - Architecture: architecture.md
      - Contributing: contributing.md
