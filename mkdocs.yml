# `make docs` builds the manual as a site, in site/.
site_name: stridewise
site_description: The tensor data layer, from files to model-ready batches.
strict: true
# Pages then open from the disk too. Search needs a server: `python -m http.server -d site`.
use_directory_urls: false
hooks:
  - docs/_site/reference.py
  - docs/_site/sources.py
exclude_docs: "*.py*"
extra_css: [_site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The site loads nothing from other hosts.
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      accent: deep orange
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      accent: deep orange

plugins:
  - search:
      # Dots and brackets divide words, so that `sw.open_table(path)` is found as open_table.
      separator: '[\s\-.,:=()\[\]"/]+'

markdown_extensions:
  - attr_list
  - def_list
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - Start:
      - Overview: index.md
      - training.md
      - streaming.md
      - loader.md
  - Jobs:
      - text.md
      - images.md
      - audio.md
      - tables.md
      - Frameworks:
          - frameworks/pytorch.md
          - frameworks/lightning.md
          - frameworks/accelerate.md
          - frameworks/trainer.md
          - ray.md
  - Reference:
      - Data:
          - columns.md
          - lazy.md
          - formats.md
          - corpora.md
          - shards.md
          - writing.md
          - storage.md
      - Batches:
          - expressions.md
          - batches.md
          - tensors.md
      - Outside Python:
          - command.md
          - Rust and reductions: native.md
          - c.md
      - Python names:
          - python/tables.md
          - python/loading.md
          - python/expressions.md
          - python/batches.md
          - python/tensors.md
          - python/reductions.md
          - python/torch.md
          - python/ray.md
  - Internals:
      - performance.md
      - architecture.md
      - development.md
