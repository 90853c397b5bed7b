site_name: Tether
site_description: Safe multi-agent reinforcement learning, and stress tests for driving policies
use_directory_urls: false
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [manual.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            filters: ["!^_", "!^check$"]

nav:
  - index.md
  - Stress-testing guide: [stress-testing.md, findings.md, cases.md, campaigns.md]
  - Your own environment: [tutorial.md, environments.md, robots.md, attacking.md]
  - Training: [choosing.md, training.md, runs.md, policies.md, customising.md, scaling.md]
  - Algorithms:
      [algorithms.md, ppo.md, trust-region.md, lagrangian.md, safety-layers.md, off-policy.md]
  - Reference: [commands.md, api.md, input.md, formats.md]
  - Results: [published.md, results.md, speed.md]
  - Development: [architecture.md, highway.md, extending.md]
