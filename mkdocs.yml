site_name: stepwatch
site_dir: build/site
use_directory_urls: false  # so that the site also opens from disk
strict: true
theme:
  name: mkdocs
  color_mode: auto
  highlightjs: false  # it would be loaded from another site
hooks:
  - docs/top_pages.py
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Start here:
      - tutorial.md
      - report.md
      - explain.md
      - tune.md
  - How to:
      - memory.md
      - accelerators.md
      - eta.md
      - compare.md
      - bench.md
      - notebook.md
      - exports.md
      - programs.md
  - Reference:
      - reference.md
      - findings.md
      - layers.md
      - frameworks.md
      - ranks.md
      - loops.md
      - measuring.md
      - file-format.md
      - benchmarks.md
  - Project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
