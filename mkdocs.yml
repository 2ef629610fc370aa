site_name: fdjax
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [tools/api_page.py]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_if_no_docstring: true
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            members_order: source
            inherited_members: true
            filters: ["!^_", "^__init__$", "^__call__$"]
nav:
  - index.md
  - tutorial.md
  - Guides:
      - usage.md
      - deployment.md
      - judging.md
      - evaluation.md
      - data.md
      - probes.md
      - progress.md
      - clusters.md
      - extending.md
      - simulator.md
  - Reference:
      - api.md
      - runtime.md
      - storage.md
      - method.md
      - benchmark.md
      - performance.md
      - glossary.md
      - development.md
