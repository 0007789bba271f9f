site_name: thetahat
site_dir: build/site
use_directory_urls: false  # so that the built pages open without a server
exclude_docs: "*.py"
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Tutorial:
      - Weigh a car while it drives: tutorial.md
  - How-to:
      - how-to/mass.md
      - how-to/cell.md
      - how-to/loop.md
      - controller.md
      - how-to/fleet.md
      - how-to/verdicts-and-flaws.md
      - export.md
      - server.md
      - cluster.md
  - Reference:
      - glossary.md
      - spec.md
      - equations.md
      - linear.md
      - mass.md
      - steering.md
      - cells.md
      - verdicts.md
      - flaws.md
      - telemetry.md
      - responses.md
      - command-line.md
      - files.md
      - signals.md
      - can.md
      - mqtt.md
      - samples.md
      - alerts.md
      - dashboard.md
      - library.md
      - python-client.md
      - api.md
      - protocol.md
  - Explanation:
      - estimator.md
      - auto.md
      - papers.md
      - performance.md
      - architecture.md
